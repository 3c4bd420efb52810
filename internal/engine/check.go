package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/preflight"
	"github.com/pgratchet/pgratchet/internal/selection"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
)

// preflight logs the warnings, and refuses at the first blocker after logging the others.
func (s *session) preflight(ctx context.Context, mode preflight.Mode) error {
	if s.checked && mode == preflight.ExistingStream {
		return nil
	}
	findings, err := s.inspect(ctx, mode)
	if err != nil {
		return err
	}
	for _, f := range findings {
		switch {
		case f.Level == report.Blocker && err == nil:
			err = &f.Refusal
		case f.Level == report.Blocker:
			s.log.Error().Str("code", string(f.Code)).Str("fix", f.Fix).Msg(f.Cause)
		case f.Level == report.Warning && !s.checked:
			s.log.Warn().Str("code", string(f.Code)).Str("fix", f.Fix).Msg(f.Cause)
		}
	}
	s.checked = err == nil
	return err
}

// inspect runs the checks on connections that need no privilege, so that every lack of one is reported.
func (s *session) inspect(ctx context.Context, mode preflight.Mode) (findings []preflight.Finding, err error) {
	run := func(ctx context.Context, source, target *pgx.Conn) (err error) {
		findings, err = preflight.Run(ctx, preflight.Input{
			Source: source, Target: target, Scope: s.scope(), Mode: mode, Budget: s.cfg.Budget, NoOwner: s.stream.Settings.NoOwner,
		})
		return err
	}
	if mode == preflight.ExistingStream { // these checks are quick
		err = s.onSource(ctx, func(ctx context.Context, source *pgx.Conn) error {
			return s.onTarget(ctx, func(ctx context.Context, target *pgx.Conn) error { return run(ctx, source, target) })
		})
		return findings, err
	}
	target, err := s.targetHost.Connect(ctx, "check")
	if err != nil {
		return nil, err
	}
	defer target.Close(ctx)
	err = s.sources.With(ctx, "check", func(ctx context.Context, source *pgx.Conn) error { return run(ctx, source, target) })
	return findings, err
}

// Check lists what Sync would meet.
func (r *Runner) Check(ctx context.Context) (report.Check, error) {
	result := report.Check{Findings: []report.Finding{}}
	add := func(level report.Level, f *fault.Refusal) {
		if !slices.ContainsFunc(result.Findings, func(have report.Finding) bool { return have.Code == string(f.Code) && have.Cause == f.Cause }) {
			result.Findings = append(result.Findings, report.Finding{Level: level, Code: string(f.Code), Cause: f.Cause, Fix: f.Fix})
		}
	}
	block := func(err error) {
		if f, ok := errors.AsType[*fault.Refusal](err); ok {
			add(report.Blocker, f)
		} else if err != nil {
			add(report.Blocker, fault.Refuse(Unreachable, "%s.", err).WithFix("check the connection string, the network and the server"))
		}
	}
	sides := r.reach(ctx, "check")
	defer sides.close(ctx)
	block(sides.sourceErr)
	block(sides.targetErr)

	in := preflight.Input{Source: sides.source, Target: sides.target, Budget: r.cfg.Budget, NoOwner: r.options.NoOwner}
	stream := sides.stream
	if stream != nil && stream.Phase != position.Preparing {
		in.Mode, in.Scope = preflight.ExistingStream, stream.Settings.Selection.Scope(stream.ID)
	} else if in.Source != nil {
		if in.Target != nil {
			block(r.refuseUnfinishedCopy(ctx, in.Target))
		}
		selected, err := selection.Resolve(ctx, in.Source, r.options.Spec)
		if err != nil {
			return result, err
		}
		if in.Scope = selected.Scope(position.NewID(r.cfg.Name)); r.options.FromSlot != "" {
			in.Mode = preflight.AdoptSlot
			_, _, err := r.options.inspectSlot(ctx, in.Source, in.Scope)
			block(err)
		}
	}
	findings, err := preflight.Run(ctx, in)
	if err != nil {
		return result, err
	}
	if sides.close(ctx); in.Mode == preflight.ExistingStream && in.Source != nil {
		s, err := r.open(ctx, needs{}, func() {})
		if err == nil {
			err = s.requireStream()
			s.close(ctx)
		}
		block(err)
	}
	for _, f := range findings {
		add(f.Level, &f.Refusal)
	}
	result.OK = !slices.ContainsFunc(result.Findings, func(f report.Finding) bool { return f.Level == report.Blocker })
	return result, nil
}

// sides is a connection to each side that could be reached, for commands that do what they can.
type sides struct {
	source, target       *pgx.Conn
	sourceErr, targetErr error
	stream               *position.Stream
}

// reach connects to the best host of each side.
func (r *Runner) reach(ctx context.Context, job string) *sides {
	s := &sides{}
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.source, s.sourceErr = reachPrimary(ctx, r.cfg.Source, job)
	}()
	if s.target, s.targetErr = reachPrimary(ctx, r.cfg.Target, job); s.target != nil {
		s.stream, s.targetErr = position.Find(ctx, s.target, r.cfg.Name)
	}
	<-done
	return s
}

// reachPrimary returns the first host that is no standby, or else the last that answers.
func reachPrimary(ctx context.Context, hosts []pg.Host, job string) (best *pgx.Conn, err error) {
	for _, host := range hosts {
		conn, connectErr := host.Connect(ctx, job)
		if connectErr != nil {
			err = fmt.Errorf("cannot reach the %s: %w", host.Side, connectErr)
			continue
		}
		if best != nil {
			_ = best.Close(ctx)
		}
		best = conn
		if standby, err := pg.Value[bool](ctx, conn, "SELECT pg_is_in_recovery()"); err == nil && !standby {
			break
		}
	}
	if best != nil {
		return best, nil
	}
	return nil, err
}

func (s *sides) close(ctx context.Context) {
	for _, conn := range []*pgx.Conn{s.source, s.target} {
		if conn != nil {
			_ = conn.Close(ctx)
		}
	}
}
