package typeinfo

import (
	"reflect"
	"slices"
	"strings"
	"unicode"
)

// A jsonTag is the parsed json tag of a struct field.
type jsonTag struct {
	name    string // empty if the tag has no valid name
	options []string
}

func (t jsonTag) hasOption(option string) bool { return slices.Contains(t.options, option) }

func (b *builder) parseTag(field reflect.StructField) jsonTag {
	parts := strings.Split(field.Tag.Get("json"), ",")
	tag := jsonTag{name: parseLegacyName(parts[0]), options: parts[1:]}
	if b.Legacy {
		tag.options = slices.DeleteFunc(tag.options, func(option string) bool {
			return option == "embed" || option == "case:strict"
		})
		return tag
	}
	if name := parseName(parts[0]); name != tag.name {
		tag.name = name
		b.noteDivergence(MayDiffer)
	}
	return tag
}

// parseName returns the JSON name in text, the part of a tag before the first comma. If text contains a
// quote or a backslash, the name is the identifier that it starts with.
func parseName(text string) string {
	if !strings.ContainsAny(text, "\\'\"`") {
		return string([]rune(text)) // replaces invalid UTF-8
	}
	end := strings.IndexFunc(text, func(r rune) bool {
		return r != '_' && !unicode.IsLetter(r) && !unicode.IsNumber(r)
	})
	if strings.IndexFunc(text, unicode.IsNumber) == 0 {
		return ""
	}
	return text[:end]
}

// parseLegacyName is parseName under the legacy rules.
func parseLegacyName(text string) string {
	for _, r := range text {
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r) {
			return ""
		}
	}
	return text
}
