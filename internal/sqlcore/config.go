package sqlcore

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

// A Config holds the options of a [Store].
type Config struct {
	Lease time.Duration
	Table Table
}

// NewConfig returns the default Config, changed by options.
func NewConfig[Option ~func(*Config)](options []Option) Config {
	config := Config{Lease: 30 * time.Second, Table: "idem_keys"}
	for _, option := range options {
		option(&config)
	}
	return config
}

// A ConfigError reports an option or a database setting with which the store cannot work.
type ConfigError struct{ message string }

// NewConfigError formats a [*ConfigError].
func NewConfigError(format string, args ...any) error {
	return &ConfigError{fmt.Sprintf(format, args...)}
}

func (e *ConfigError) Error() string { return e.message }

// A Table is the name of a store's table, optionally preceded by a schema name and a dot.
type Table string

// 50 bytes and a suffix fit into the 63 bytes at which PostgreSQL truncates an identifier.
var tablePattern = regexp.MustCompile(`^(\w{1,63}\.)?\w{1,50}$`)

// Validate returns a [*ConfigError] unless the name is safe to put into a statement.
func (t Table) Validate(allowSchema bool) error {
	if !tablePattern.MatchString(string(t)) || !allowSchema && strings.Contains(string(t), ".") {
		return NewConfigError("table name is %.80q; expected 1 to 50 ASCII letters, digits and underscores", t)
	}
	return nil
}

// Expand replaces the placeholders at the start of quoted identifiers in template: @ with the table's
// qualified name, and # with its name without the schema. For example, "@_schema" becomes "idem_keys_schema".
func (t Table) Expand(template string) string {
	name := string(t)
	return strings.NewReplacer(
		`"@`, `"`+strings.ReplaceAll(name, ".", `"."`),
		`"#`, `"`+name[strings.Index(name, ".")+1:],
	).Replace(template)
}
