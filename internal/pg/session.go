package pg

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgratchet/pgratchet/internal/fault"
)

// The refusals of a connection.
const (
	CodeLoginFailed        fault.Code = "login_failed"
	CodeDatabaseMissing    fault.Code = "database_missing"
	CodeConnectionRejected fault.Code = "connection_rejected"
	CodeTLSFailed          fault.Code = "tls_failed"
	CodePooler             fault.Code = "pooler"
)

//go:embed session.sql
var sessionSQL string

// pin makes the session's settings, or closes it. They are not start-up
// parameters, which some managed services refuse.
func (h Host) pin(ctx context.Context, conn *pgconn.PgConn) error {
	ctx, cancel := context.WithTimeout(ctx, h.config.ConnectTimeout)
	defer cancel()
	results, err := conn.Exec(ctx, fmt.Sprintf(sessionSQL, conn.PID(), h.Side == Target)).ReadAll()
	for _, result := range results {
		if err == nil && len(result.Rows) > 0 {
			return nil
		}
	}
	_ = conn.Close(ctx) // the error that matters is the one in hand
	if err != nil {
		return h.explain(err)
	}
	return h.pooler()
}

func (h Host) pooler() *fault.Refusal {
	return fault.Refuse(CodePooler, "the %s at %s is a connection pooler, such as PgBouncer. Through one, our settings would leak to other clients and our locks would not hold.", h.Side, h).
		WithFix("point %s at the PostgreSQL server's own host and port", h.Side.flag())
}

// explain turns a failure to connect into a refusal if waiting cannot mend it.
func (h Host) explain(err error) error {
	refuse := func(code fault.Code, reason string) *fault.Refusal {
		return fault.Refuse(code, "cannot connect to the %s at %s: %s.", h.Side, h, reason).Because(err)
	}
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		user, database := Ident(h.config.User), Ident(h.Database())
		switch {
		case e.Code == pgerrcode.ProtocolViolation && e.Routine == "": // PostgreSQL always names the routine
			return h.pooler().Because(err)
		case e.Code == pgerrcode.InvalidPassword:
			return refuse(CodeLoginFailed, e.Message).WithFix("give the password of %s in %s, PGPASSWORD or ~/.pgpass", user, h.Side.flag())
		case e.Code == pgerrcode.InvalidAuthorizationSpecification:
			return refuse(CodeLoginFailed, e.Message).WithFix("check that the role %s exists with LOGIN, and that pg_hba.conf admits it to %s from this machine with the TLS settings given", user, database)
		case e.Code == pgerrcode.InvalidCatalogName:
			return refuse(CodeDatabaseMissing, e.Message).WithFix("correct the name in %s, or run CREATE DATABASE %s;", h.Side.flag(), database)
		case e.Code == pgerrcode.InsufficientPrivilege:
			return refuse(CodeConnectionRejected, e.Message).WithFix("GRANT CONNECT ON DATABASE %s TO %s; and, to stream, ALTER ROLE %[2]s REPLICATION;", database, user)
		case e.Code == pgerrcode.UndefinedObject || e.Code == pgerrcode.InvalidParameterValue:
			return refuse(CodeConnectionRejected, e.Message).WithFix("correct or remove that option in %s", h.Side.flag())
		}
	} else if h.failedTLS(err) {
		return refuse(CodeTLSFailed, errors.Unwrap(err).Error()).
			WithFix("check the host name, sslmode, sslrootcert, sslcert, sslkey, channel_binding and require_auth in %s against the server's set-up", h.Side.flag())
	}
	return fmt.Errorf("%s at %s: %w", h.Side, h, err)
}

// failedTLS reports whether one party turned down the other's credentials.
func (h Host) failedTLS(err error) bool {
	if _, connecting := errors.AsType[*pgconn.ConnectError](err); !connecting {
		return false
	}
	// pgx has no types for the errors that are matched by their text.
	if strings.Contains(err.Error(), " check failed: ") {
		return true
	}
	if len(h.config.Fallbacks) > 0 {
		return false // TLS was optional, so something else went wrong too
	}
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	_, untrusted := errors.AsType[x509.UnknownAuthorityError](err)
	_, invalid := errors.AsType[x509.CertificateInvalidError](err)
	op, ok := errors.AsType[*net.OpError](err)
	alert := ok && op.Op == "remote error"
	return unverified || untrusted || invalid || alert || strings.Contains(err.Error(), "server refused TLS connection")
}
