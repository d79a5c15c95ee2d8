package sqlstore

import (
	"time"

	"github.com/idem/idem/internal/sqlcore"
)

// An Option configures a [Store].
type Option func(*sqlcore.Config)

// Lease sets how long after its last renewal a claim is considered in doubt. The default is 30 s, and the
// minimum is 1 ms. It does not limit how long fn may run.
//
// On SQLite, a claim is held for exactly as long as its owner's process lives, which an operating-system lock
// shows. The lease matters there only to a process that cannot see that lock, such as an earlier version of idem.
func Lease(duration time.Duration) Option {
	return func(config *sqlcore.Config) { config.Lease = duration }
}

// Table sets the name of the table: up to 50 ASCII letters, digits and underscores. The default is
// "idem_keys". On PostgreSQL, a schema name and a dot may precede it.
func Table(name string) Option {
	return func(config *sqlcore.Config) { config.Table = sqlcore.Table(name) }
}
