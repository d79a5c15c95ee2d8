// Package formats declares a type that the samples of integration/durability/formats use in their
// fingerprints. The fingerprint of a struct inside an interface includes its import path and its
// name, so neither this directory nor the type can be renamed.
package formats

// Receipt exports the type without changing its name.
type Receipt = receipt

type receipt struct {
	ID    string
	Cents int64
}
