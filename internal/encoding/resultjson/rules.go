package resultjson

import (
	"encoding/json"
	"reflect"
	"sync"

	"github.com/idem/idem/internal/encoding/typeinfo"
)

var numberType = reflect.TypeFor[json.Number]()

// rules holds the type descriptions of one set of typeinfo rules. The dynamic value of an interface is
// decoded as maps and slices, so its type need only be encodable.
type rules struct{ encodable, decodable typeinfo.Cache }

var (
	currentRules = newRules(false)
	legacyRules  = newRules(true)
)

func newRules(legacy bool) *rules {
	return &rules{
		encodable: typeinfo.Cache{Methods: typeinfo.MarshalMethods, Rule: checkEncodable, Legacy: legacy},
		decodable: typeinfo.Cache{Methods: typeinfo.UnmarshalMethods, Rule: checkDecodable, Legacy: legacy},
	}
}

// A rootType holds both descriptions of a result type under the current rules, for a single cache lookup.
type rootType struct {
	encodable, decodable *typeinfo.Type
	encodeErr, decodeErr error
	isDivergent          bool // whether the legacy rules may encode or decode the type differently
}

var rootTypes sync.Map // reflect.Type to *rootType

func describeRoot(goType reflect.Type) *rootType {
	if cached, ok := rootTypes.Load(goType); ok {
		return cached.(*rootType)
	}
	root := new(rootType)
	root.encodable, root.encodeErr = currentRules.encodable.Describe(goType)
	root.decodable, root.decodeErr = currentRules.decodable.Describe(goType)
	root.isDivergent = root.decodeErr != nil || root.decodable.Divergence != typeinfo.Identical
	rootTypes.Store(goType, root)
	return root
}

func checkEncodable(cache *typeinfo.Cache, info *typeinfo.Type) error {
	if info.Form != typeinfo.Plain {
		return nil
	}
	switch info.Kind {
	case reflect.Complex64, reflect.Complex128:
		return typeinfo.NewPathError("is a complex number, which JSON cannot represent")
	case reflect.Map:
		key := info.Go.Key()
		isInteger := reflect.Int <= key.Kind() && key.Kind() <= reflect.Uintptr
		if key.Kind() != reflect.String && !isInteger && findKeyMethod(cache, key) == typeinfo.NoMethod {
			return typeinfo.NewPathError("has keys of type %v, which JSON cannot use as names", key)
		}
		info.KeyText = cache.DescribeMethod(key, findKeyMethod(cache, key))
	}
	return nil
}

func checkDecodable(cache *typeinfo.Cache, info *typeinfo.Type) error {
	hasMarshalMethod := cache.FindMethod(info.Go, typeinfo.MarshalMethods...) != typeinfo.NoMethod
	switch {
	case info.Form == typeinfo.Text && !hasMarshalMethod && info.Kind != reflect.String:
		return typeinfo.NewPathError("has type %v, which has UnmarshalText but no MarshalText", info.Go)
	case info.Form != typeinfo.Plain:
	case hasMarshalMethod && cache.FindMethod(info.Go, typeinfo.UnmarshalMethods...) == typeinfo.NoMethod:
		return typeinfo.NewPathError("has type %v, which has a marshal method but no unmarshal method", info.Go)
	case info.Kind == reflect.Interface && info.Go.NumMethod() > 0:
		return typeinfo.NewPathError("has the interface type %v, which JSON cannot restore", info.Go)
	case info.Kind == reflect.Map && findKeyMethod(cache, info.Go.Key()) != typeinfo.NoMethod:
		key := info.Go.Key()
		info.KeyText = cache.DescribeMethod(key, cache.FindMethod(key, typeinfo.UnmarshalText))
		if info.KeyText == nil {
			return typeinfo.NewPathError("has keys of type %v, which has MarshalText but no UnmarshalText", key)
		}
	}
	return nil
}

// findKeyMethod returns the method that converts map keys of keyType to names, or NoMethod.
// As in encoding/json, a string is its own name, and JSON methods do not apply.
func findKeyMethod(cache *typeinfo.Cache, keyType reflect.Type) typeinfo.Method {
	if keyType.Kind() == reflect.String {
		return typeinfo.NoMethod
	}
	return cache.FindMethod(keyType, typeinfo.AppendText, typeinfo.MarshalText)
}
