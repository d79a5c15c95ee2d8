// Package typeinfo describes Go types as encoding/json treats them, and rejects types that hold
// data which encoding/json would drop.
//
// There are two sets of rules. The current rules are those of Go 1.27. The legacy rules are those of
// Go 1.26, which has no MarshalJSONTo, UnmarshalJSONFrom or AppendText, has no embed or case tag option,
// and allows fewer characters in a name. Stored fingerprints and results depend on the legacy rules, so
// those must not change.
package typeinfo

import (
	"reflect"
	"sync"
)

// A Form states how a type's data is read or written.
type Form uint8

// The forms.
const (
	Plain   Form = iota // by reflection, according to its kind
	JSON                // by a method that writes or reads JSON
	Text                // by a method that writes or reads text
	Wrapper             // through its only field, an embedded type whose method is promoted
	Custom              // by code of the package whose Cache.Rule set this form
)

// A Divergence states how the current and the legacy rules differ for a type. A greater value is a
// greater difference.
type Divergence uint8

// The divergences.
const (
	Identical       Divergence = iota // both rules give the same description
	MayDiffer                         // the descriptions differ, but a value may have one encoding under both
	LegacyDropsData                   // the legacy rules may give different values the same encoding
)

// A Type describes a Go type. It is read-only once a Cache has returned it.
type Type struct {
	Go     reflect.Type
	Kind   reflect.Kind
	Form   Form
	Method Method // if Form is JSON or Text

	// WrapsBytes reports that the type has a marshal method, and that its only data is one string or byte
	// slice. See [Type.LosesData].
	WrapsBytes bool

	// Divergence covers all types that this one contains. It is set only on the Type that a Cache returns.
	Divergence Divergence

	Key, Elem *Type // of a Plain map, slice, array or pointer
	KeyText   *Type // of a Plain map whose keys are converted by a text method; set by Cache.Rule

	Fields           []*Field // of a Plain struct, flattened, in declaration order; or a Wrapper's only field
	SortedFields     []*Field // Fields and ExtraMembers, sorted by name
	EmbeddedPointers []*Field // the pointers to structs that were flattened, in declaration order
	ExtraMembers     *Field   // the map or json.RawMessage tagged embed, which holds the members without a field

	// WithoutMethod describes the type as if it lacked Method. Use it when MarshalJSONTo or UnmarshalJSONFrom
	// returns errors.ErrUnsupported.
	WithoutMethod func() (*Type, error)
}

// IsBytes reports whether the elements of t, a slice or an array, are bytes with no marshal method.
func (t *Type) IsBytes() bool { return t.Elem.Kind == reflect.Uint8 && t.Elem.Form == Plain }

// A Cache builds and caches Types. It is safe for concurrent use.
type Cache struct {
	Methods []Method // MarshalMethods or UnmarshalMethods
	Legacy  bool     // whether to apply the legacy rules

	// Rule may reject a type or set its Form to Custom. It is called for each type, before the types
	// that it contains are described.
	Rule func(*Cache, *Type) error

	entries sync.Map // reflect.Type to *cacheEntry
}

type cacheEntry struct {
	info *Type
	err  error
}

// Describe returns the description of goType. It fails if goType contains, at any depth, data that
// encoding/json would drop or a type that Rule rejects. The caller describes the dynamic types of interfaces.
func (c *Cache) Describe(goType reflect.Type) (*Type, error) {
	cached, ok := c.entries.Load(goType)
	if !ok {
		info, err := c.buildRoot(goType, c.Methods)
		cached, _ = c.entries.LoadOrStore(goType, &cacheEntry{info, err})
	}
	entry := cached.(*cacheEntry)
	return entry.info, entry.err
}

// DescribeMethod returns a Type that calls method on values of goType, or nil if method is NoMethod.
func (c *Cache) DescribeMethod(goType reflect.Type, method Method) *Type {
	if method == NoMethod {
		return nil
	}
	info := &Type{Go: goType, Kind: goType.Kind(), Form: method.Form(), Method: method}
	info.WrapsBytes = c.canLoseData(goType, method)
	return info
}

// buildRoot describes goType, which may use only the given methods.
func (c *Cache) buildRoot(goType reflect.Type, methods []Method) (*Type, error) {
	b := &builder{Cache: c, visited: map[reflect.Type]*Type{}}
	root := new(Type)
	if len(methods) == len(c.Methods) { // otherwise, nested values of goType have another description
		b.visited[goType] = root
	}
	if err := b.fillType(root, goType, methods); err != nil {
		return nil, err
	}
	root.Divergence = b.divergence
	return root, nil
}

// A builder describes one type and the types that it contains.
type builder struct {
	*Cache
	visited    map[reflect.Type]*Type
	divergence Divergence
}

func (b *builder) noteDivergence(divergence Divergence) {
	b.divergence = max(b.divergence, divergence)
}

func (b *builder) buildType(goType reflect.Type) (*Type, error) {
	if info := b.visited[goType]; info != nil {
		return info, nil
	}
	info := new(Type)
	b.visited[goType] = info
	return info, b.fillType(info, goType, b.Methods)
}

func (b *builder) fillType(info *Type, goType reflect.Type, methods []Method) (err error) {
	method := b.FindMethod(goType, methods...)
	*info = Type{Go: goType, Kind: goType.Kind(), Form: method.Form(), Method: method}
	if err := b.Rule(b.Cache, info); err != nil {
		return err
	}
	if info.Form == Custom {
		return nil
	}
	if info.Form != Plain {
		return b.fillMethodType(info)
	}
	switch info.Kind {
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
		return NewPathError("is a %v, which cannot be encoded", info.Kind)
	case reflect.Struct:
		return b.fillFields(info)
	case reflect.Pointer:
		info.Elem, err = b.buildType(goType.Elem())
		return err
	case reflect.Map:
		info.Key, err = b.buildType(goType.Key())
		if err != nil {
			return PrependPath("[key]", err)
		}
		fallthrough
	case reflect.Slice, reflect.Array:
		info.Elem, err = b.buildType(goType.Elem())
	}
	return PrependPath("[]", err)
}

// fillMethodType completes info, whose Form is JSON or Text.
func (b *builder) fillMethodType(info *Type) error {
	if embedded, ok := findPromotingField(info.Go, info.Method); ok {
		if err := b.fillWrapper(info, embedded); err != nil {
			return err
		}
	}
	if info.Method.isNew() {
		b.noteDivergence(findMethodDivergence(info))
		cache, remaining := b.Cache, b.Methods[1:] // only the first method may return errors.ErrUnsupported
		info.WithoutMethod = sync.OnceValues(func() (*Type, error) { return cache.buildRoot(info.Go, remaining) })
	}
	if !info.Method.isMarshal() && info.Form != Wrapper && b.FindMethod(info.Go, MarshalMethods...).isNew() {
		b.noteDivergence(MayDiffer) // the legacy rules encoded the type in another way
	}
	info.WrapsBytes = info.Form != Wrapper && b.canLoseData(info.Go, info.Method)
	if info.WrapsBytes && info.marshalsAsConstant() {
		b.noteDivergence(LegacyDropsData)
	}
	return nil
}

// findMethodDivergence returns the Divergence of info, whose Method the legacy rules lack.
func findMethodDivergence(info *Type) Divergence {
	hasPredecessor := info.Method.predecessor().isImplementedBy(info.Go)
	switch {
	case hasPredecessor && info.Form == Wrapper:
		return Identical // the embedded type has its own divergence
	case hasPredecessor || info.Kind != reflect.Struct:
		return MayDiffer
	}
	return LegacyDropsData // the method may encode fields that are tagged `json:"-"`
}

// MakeAddressable returns value if it is addressable, and otherwise an addressable copy.
func MakeAddressable(value reflect.Value) reflect.Value {
	if value.CanAddr() {
		return value
	}
	clone := reflect.New(value.Type()).Elem()
	clone.Set(value)
	return clone
}

// makeAccessible clears the read-only flag that reflect sets on value, an addressable unexported field.
func makeAccessible(value reflect.Value) reflect.Value {
	return reflect.NewAt(value.Type(), value.Addr().UnsafePointer()).Elem()
}
