package preflight

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/report"
)

// readConfigurations returns the OIDs of what is copied of the extensions' own tables and sequences.
func (c *checker) readConfigurations(ctx context.Context) (oids []uint32, err error) {
	if c.configurations, err = catalog.Configurations(ctx, c.Source, c.Scope); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(c.configurations, catalog.Configuration.Acts) {
		c.report(report.Warning, CodeJobsNotCopied, "The jobs of pg_cron are not copied: they would run on both sides.").
			fix("once the target is the primary, schedule them there")
	}
	for _, config := range c.configurations {
		if !config.Acts() {
			oids = append(oids, config.OID)
		}
	}
	return oids, nil
}

// checkShares covers the user's rows in the tables of the extensions that the target has already.
func (c *checker) checkShares(ctx context.Context) error {
	if c.target == nil || len(c.configurations) == 0 || !c.copies() {
		return nil
	}
	there, err := catalog.Configurations(ctx, c.Target, catalog.Scope{})
	if err != nil {
		return err
	}
	var barred []string
	for _, config := range c.configurations {
		share, ok := snapshot.ShareOf(config, there)
		if !ok {
			continue
		}
		want, err := share.SourceDigest(ctx, c.Source)
		if pg.State(err) == pgerrcode.InsufficientPrivilege { // reported with the source's tables
			continue
		} else if err != nil {
			return err
		}
		if want == (snapshot.Digest{}) {
			continue
		}
		got, err := share.TargetDigest(ctx, c.Target)
		no := pg.State(err) == pgerrcode.InsufficientPrivilege
		if err == nil && got != want {
			no, err = denied(ctx, c.Target, "DELETE FROM "+share.Ident()+" WHERE false; INSERT INTO "+share.Ident()+" SELECT WHERE false")
		}
		if no {
			barred = append(barred, share.Ident())
		} else if err != nil {
			return err
		}
	}
	if len(barred) > 0 {
		c.report(report.Blocker, CodePrivilege, "The role %s may not read and write these tables of extensions on the target: %s.", c.target.User, some(barred)).
			fix("on the target: GRANT ALL ON %s TO %s; and USAGE on their schemas", strings.Join(barred, ", "), c.target.User)
	}
	return nil
}
