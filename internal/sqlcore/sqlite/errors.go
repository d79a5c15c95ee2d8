package sqlite

import (
	"strings"

	"github.com/idem/idem/internal/sqlcore"
)

// classesByMessage lists parts of SQLite's own messages. The drivers share no error type or method.
var classesByMessage = []struct {
	substring string
	class     sqlcore.ErrorClass
}{
	{" is locked", sqlcore.ClassBusy},
	{"database or disk is full", sqlcore.ClassUnavailable},
	{"disk I/O error", sqlcore.ClassUnavailable},
	{"unable to open database file", sqlcore.ClassUnavailable},
	{"database disk image is malformed", sqlcore.ClassCorrupt},
	{"file is not a database", sqlcore.ClassCorrupt},
	{"readonly database", sqlcore.ClassPermanent},
	{"no such table", sqlcore.ClassPermanent},
	{"no such index", sqlcore.ClassPermanent},
}

// FindHint implements [sqlcore.Dialect].
func (*Dialect) FindHint(error) string { return "" }

// Classify implements [sqlcore.Dialect].
func (*Dialect) Classify(err error) sqlcore.ErrorClass {
	for _, known := range classesByMessage {
		if strings.Contains(err.Error(), known.substring) {
			return known.class
		}
	}
	return sqlcore.ClassOther
}
