package snapshot

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/pg"
)

// A LargeObject describes a large object. Equal ones are described alike on any server.
type LargeObject struct {
	// Contents is a digest.
	Contents string
	// Properties is the SQL that gives a new object this one's comment, owner and grants.
	Properties string
}

func (o LargeObject) stamp() string {
	sum := sha256.Sum256([]byte(o.Contents + " " + o.Properties))
	return hex.EncodeToString(sum[:12])
}

var (
	//go:embed largeobject.sql
	largeObjectSQL string
	//go:embed digest.sql
	digestSQL string
)

// pageVersionsSQL can stand in for digestSQL to notice a change on one server, and reads no contents.
const pageVersionsSQL = `SELECT concat(count(*), '/', sum(hashtextextended(concat_ws(' ', pageno, xmin, cmin), 0))) FROM pg_largeobject WHERE loid = m.oid`

// ListLargeObjects returns the OIDs of a database's large objects, in order.
func ListLargeObjects(ctx context.Context, conn *pgx.Conn) ([]uint32, error) {
	return pg.Column[uint32](ctx, conn, "SELECT oid FROM pg_largeobject_metadata ORDER BY oid")
}

// DescribeLargeObjects describes those of the objects that exist. The server reads them in full.
func DescribeLargeObjects(ctx context.Context, conn *pgx.Conn, oids []uint32, noOwner bool) (map[uint32]LargeObject, error) {
	return describeObjects(ctx, conn, digestSQL, oids, noOwner)
}

func describeObjects(ctx context.Context, conn *pgx.Conn, contentsSQL string, oids []uint32, noOwner bool) (map[uint32]LargeObject, error) {
	var (
		objects = map[uint32]LargeObject{}
		oid     uint32
		object  LargeObject
	)
	rows, _ := conn.Query(ctx, strings.Replace(largeObjectSQL, "{contents}", contentsSQL, 1), oids, noOwner) // the error comes back through rows
	_, err := pgx.ForEachRow(rows, []any{&oid, &object.Contents, &object.Properties}, func() error {
		objects[oid] = object
		return nil
	})
	return objects, err
}
