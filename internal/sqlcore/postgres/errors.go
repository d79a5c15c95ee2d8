package postgres

import (
	sqldriver "database/sql/driver"
	"errors"
	"io"
	"net"
	"strings"

	"github.com/idem/idem/internal/sqlcore"
)

// errClaimTooLate reports that the server rolled back a batch because its deadline had passed.
var errClaimTooLate = errors.New("claim reached the server after its deadline")

// The SQLSTATE codes that the dialect handles itself.
const (
	codeDivisionByZero     = "22012"
	codeLockNotAvailable   = "55P03"
	codeNoTransaction      = "25P01"
	codeInvalidSavepoint   = "3B001"
	codeUnknownStatement   = "26000"
	codeDuplicateStatement = "42P05"
	codeProtocolViolation  = "08P01"
)

// classesByCode maps SQLSTATE codes, and their two-character classes, to error classes.
var classesByCode = map[string]sqlcore.ErrorClass{
	"40001": sqlcore.ClassBusy,               // serialization failure
	"40P01": sqlcore.ClassBusy,               // deadlock detected
	"55P03": sqlcore.ClassBusy,               // lock not available
	"08":    sqlcore.ClassConnection,         // connection exception
	"57":    sqlcore.ClassConnection,         // the statement was canceled, or the server is starting or stopping
	"25006": sqlcore.ClassConnection,         // read-only transaction: the server has been demoted
	"53300": sqlcore.ClassTooManyConnections, // too many connections
	"53":    sqlcore.ClassUnavailable,        // insufficient disk space or memory
	"58":    sqlcore.ClassUnavailable,        // I/O error
	"28":    sqlcore.ClassPermanent,          // authentication failed
	"3D":    sqlcore.ClassPermanent,          // unknown database
	"3F":    sqlcore.ClassPermanent,          // unknown schema
	"42":    sqlcore.ClassPermanent,          // missing privilege, table or function
	"XX001": sqlcore.ClassCorrupt,            // data corrupted
	"XX002": sqlcore.ClassCorrupt,            // index corrupted
}

// Classify implements [sqlcore.Dialect].
func (*Dialect) Classify(err error) sqlcore.ErrorClass {
	if code := findSQLState(err); len(code) == 5 {
		if class, ok := classesByCode[code]; ok {
			return class
		}
		return classesByCode[code[:2]]
	}
	if isConnectionError(err) {
		return sqlcore.ClassConnection
	}
	return sqlcore.ClassOther
}

const poolerHint = "behind a pooler in transaction mode, set default_query_exec_mode=exec for pgx, " +
	"or binary_parameters=yes for lib/pq, in the connection string"

// FindHint implements [sqlcore.Dialect]. It recognizes a prepared statement that a pooler has sent to another
// server connection than the one that prepared it.
func (*Dialect) FindHint(err error) string {
	code := findSQLState(err)
	// PgBouncer reports its own errors as protocol violations too.
	isBindMismatch := code == codeProtocolViolation && strings.Contains(err.Error(), "bind message")
	if code == codeUnknownStatement || code == codeDuplicateStatement || isBindMismatch {
		return poolerHint
	}
	return ""
}

// A serverError is an error from the server, in the form that all drivers share.
type serverError interface {
	error
	SQLState() string
}

// findSQLState returns the SQLSTATE code in err, or "".
func findSQLState(err error) string {
	if serverErr, ok := errors.AsType[serverError](err); ok {
		return serverErr.SQLState()
	}
	return ""
}

func isConnectionError(err error) bool {
	_, isNetworkError := errors.AsType[net.Error](err)
	return isNetworkError ||
		errors.Is(err, errClaimTooLate) ||
		errors.Is(err, sqldriver.ErrBadConn) ||
		errors.Is(err, io.EOF) ||
		errors.Is(err, io.ErrUnexpectedEOF) ||
		strings.Contains(err.Error(), "conn closed") // pgx, which this package does not import
}
