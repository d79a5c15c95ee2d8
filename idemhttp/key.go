package idemhttp

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"regexp"
	"strings"

	"github.com/idem/idem"
)

const (
	maxKeyLength    = 255
	maxCallerLength = 256 // leaves room for the key and the scope's name in an idem.Key
	whitespace      = " \t"
)

// These messages complete the sentence "The Idempotency-Key header ...".
var (
	errKeyLength    = errors.New("must contain 1 to 255 characters")
	errKeyASCII     = errors.New("must contain only printable ASCII characters")
	errKeyQuoting   = errors.New(`must be unquoted, or entirely in double quotes with \" and \\ as its only escapes`)
	errMultipleKeys = errors.New("must contain one key; put a key that has a comma in double quotes")
)

// parametersPattern matches the parameters that RFC 9651 allows after an item. They are ignored.
var parametersPattern = regexp.MustCompile(
	`^(; *[a-z*][a-z0-9_.*-]*(=(%?"(\\["\\]|[ !#-\[\]-~])*"|[!#-+\--:<-~]+))?)*`)

// parseKey returns the key in the lines of a header, or "" if there are no lines. The same key may be
// repeated, also within a line, since a proxy may join lines with commas.
func parseKey(lines []string) (string, error) {
	var key string
	for _, line := range lines {
		for hasMore := true; hasMore; {
			item, rest, err := cutItem(strings.TrimLeft(line, whitespace))
			switch {
			case err != nil:
				return "", err
			case item == "" || len(item) > maxKeyLength:
				return "", errKeyLength
			case strings.ContainsFunc(item, func(c rune) bool { return c < ' ' || c > '~' }):
				return "", errKeyASCII
			case key != "" && item != key:
				return "", errMultipleKeys
			}
			key = item
			line, hasMore = strings.CutPrefix(strings.TrimLeft(rest, whitespace), ",")
			if !hasMore && line != "" {
				return "", errKeyQuoting
			}
		}
	}
	return key, nil
}

// cutItem splits line after its first key, which may be quoted.
func cutItem(line string) (item, rest string, err error) {
	if strings.HasPrefix(line, `"`) {
		return cutQuotedItem(line)
	}
	end := strings.IndexAny(line, `,"`)
	if end < 0 {
		end = len(line)
	}
	item = strings.TrimRight(line[:end], whitespace)
	if strings.HasPrefix(item, "'") && strings.HasSuffix(item, "'") {
		return "", "", errKeyQuoting
	}
	return item, line[end:], nil
}

// cutQuotedItem splits line after its leading Structured Field string and that string's parameters.
func cutQuotedItem(line string) (item, rest string, err error) {
	unescaped := make([]byte, 0, maxKeyLength)
	for i := 1; i < len(line); i++ {
		switch line[i] {
		case '"':
			rest = line[i+1:]
			if strings.HasPrefix(rest, ";") {
				rest = rest[len(parametersPattern.FindString(rest)):]
			}
			return string(unescaped), rest, nil
		case '\\':
			i++
			if i == len(line) || line[i] != '"' && line[i] != '\\' {
				return "", "", errKeyQuoting
			}
		}
		unescaped = append(unescaped, line[i])
	}
	return "", "", errKeyQuoting
}

// buildRecordKey returns the key of the record for caller's clientKey. A caller longer than maxCallerLength
// is replaced by its digest, in a key of three parts, which cannot collide with the key of a short caller.
func buildRecordKey(scope *idem.Scope, caller, clientKey string) idem.Key {
	if len(caller) <= maxCallerLength {
		return scope.Key(caller, clientKey)
	}
	digest := sha256.Sum256([]byte(caller))
	return scope.Key("sha256", hex.EncodeToString(digest[:]), clientKey)
}
