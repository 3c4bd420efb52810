package pg

import (
	"regexp"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
)

var quotedValue = regexp.MustCompile(`(?s)["«»“”„「].*["«»“”」]`)

// WithoutValues returns what a log may hold of an error: no value but the key may reach one.
func WithoutValues(e *pgconn.PgError) string {
	switch {
	case pgerrcode.IsIntegrityConstraintViolation(e.Code) || pgerrcode.IsSyntaxErrororAccessRuleViolation(e.Code) || pgerrcode.IsProgramLimitExceeded(e.Code) ||
		pgerrcode.IsObjectNotInPrerequisiteState(e.Code) || pgerrcode.IsConnectionException(e.Code):
		return e.Message // these name only objects
	case pgerrcode.IsDataException(e.Code):
		return quotedValue.ReplaceAllString(e.Message, `"..."`)
	}
	return "error " + e.Code + ", which the target's log has in full"
}
