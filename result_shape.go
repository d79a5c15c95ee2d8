package idem

import (
	"bytes"
	"reflect"
	"sync"

	"github.com/idem/idem/internal/encoding/jsonscan"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/encoding/resultshape"
)

// A claimedType is the result type of a claim that this process has made.
type claimedType struct {
	shape     []byte
	newResult func() result
}

// claimedTypes maps, for each format, a reflect.Type to its *claimedType.
var claimedTypes [record.ManualJSON]sync.Map

func (*resultOf[T]) describeShape(codec Codec) []byte {
	format := selectFormat[T](codec)
	goType := reflect.TypeFor[T]()
	cached, ok := claimedTypes[format].Load(goType)
	if !ok {
		cached, _ = claimedTypes[format].LoadOrStore(goType, &claimedType{
			shape:     resultshape.Encode(goType, format),
			newResult: func() result { return new(resultOf[T]) },
		})
	}
	return cached.(*claimedType).shape
}

// checkResultFits returns an error if the calls that claimed rec could not decode the value in resolution,
// whose type is valueType. It accepts any value if rec has no shape.
func checkResultFits(rec *record.Record, resolution outcome, valueType reflect.Type, codec Codec) error {
	if resolution.state != Done || rec.Format != record.None {
		return nil
	}
	shape, ok := resultshape.Decode(rec.Result)
	if !ok {
		return nil
	}
	candidates := findClaimedTypes(shape.Format, rec.Result)
	if len(candidates) == 0 && resolution.format == shape.Format && shape.HasTypeName(valueType) {
		return nil // the calls' own type, whose fields may have changed since the claim
	}
	if err := checkAgainstShape(shape, resolution.format, resolution.data); err != nil {
		return err
	}
	// A shape cannot run unmarshal methods or the codec, but the Go type can, if this process has it.
	if shape.Format != record.Codec {
		codec = nil
	} else if codec == nil {
		return nil
	}
	var err error
	for _, candidate := range candidates {
		err = candidate.newResult().decode(resolution.format, resolution.data, codec)
		if err == nil {
			break
		}
	}
	return err
}

// findClaimedTypes returns the types in claimedTypes that have this format and shape.
func findClaimedTypes(format record.Format, shape []byte) []*claimedType {
	var matches []*claimedType
	for _, cached := range claimedTypes[format].Range {
		if candidate := cached.(*claimedType); bytes.Equal(candidate.shape, shape) {
			matches = append(matches, candidate)
		}
	}
	return matches
}

// checkAgainstShape is the equivalent of [resultOf.decode] for a type of which only the shape is known.
func checkAgainstShape(shape *resultshape.Shape, format record.Format, data []byte) error {
	switch {
	case format == record.JSON:
		return shape.CheckJSON(data, true)
	case format == record.ManualJSON && shape.IsCodecOnly():
	case format == record.ManualJSON:
		return shape.CheckJSON(data, false)
	case format == record.String && shape.Format == record.JSON:
		return shape.CheckJSON(jsonscan.AppendQuote(nil, data), true)
	case format == record.Nil && (shape.Format == record.Bytes || shape.Root.Kind == resultshape.Pointer):
	case format != shape.Format:
		return newFormatError(format, shape.Format)
	}
	return nil
}
