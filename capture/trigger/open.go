package trigger

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
)

// subject is a table that a stream follows.
type subject struct {
	*capture.Table
	logger hook
	mark   tableMark
	// images reports that logged rows are delivered, and not only used for their keys.
	images bool
	// virtual reports a column that images lack.
	virtual bool
}

// subjects fails unless all tables are Ready and as the caller described them.
func (s *source) subjects(rights access, tables []*capture.Table, families []family) ([]*subject, error) {
	subjects := make([]*subject, len(tables))
	for i, t := range tables {
		f := families[i]
		if !f.describes(t) {
			return nil, fmt.Errorf("table %s was altered: %w", t.Name, capture.ErrChanged)
		}
		verdict := s.judge(rights, t, f)
		if verdict.Readiness != capture.Ready {
			return nil, fmt.Errorf("table %s: %s: %w", t.Name, verdict.Reason, capture.ErrChanged)
		}
		logger, _ := s.logger(t, f)
		subjects[i] = &subject{Table: t, logger: logger, mark: markOf(t, f, logger), images: verdict.EveryVersion}
		for _, a := range f[0].Columns {
			subjects[i].virtual = subjects[i].virtual || a.Virtual
		}
	}
	return subjects, nil
}

func (s *source) Open(ctx context.Context, tables []*capture.Table, from capture.Position) (capture.Stream, error) {
	was, err := parsePosition(from)
	if err != nil {
		return nil, err
	}
	rights, families, err := s.look(ctx, tables)
	if err != nil {
		return nil, err
	}
	st := &stream{
		source: s, rights: rights, tables: tables, members: map[uint32]*member{}, strangers: map[uint32]bool{},
		verified: time.Now(), keeper: keeper{stored: -1},
	}
	if st.subjects, err = s.subjects(rights, tables, families); err != nil {
		return nil, err
	}
	for i, subject := range st.subjects {
		for _, r := range families[i] {
			st.members[r.OID] = &member{subject: subject, relation: r, layouts: map[string]*layout{}, next: st.members[r.OID]}
		}
	}

	// Entries are held first, and only then is it certain whether they are all there.
	var broken string
	if _, _, broken, err = st.locate(ctx, was); err != nil {
		return nil, err
	}
	if err := st.attend(ctx, was, broken == ""); err != nil {
		return nil, err
	}
	now, counters, broken, err := st.locate(ctx, was)
	if err != nil {
		return nil, err
	}
	st.resume(was, now, counters, broken)
	st.start, st.keeper.origin = st.at.encode(), now.Origin
	st.keeper.schedule(s.Prune)
	return st, nil
}

// locate returns the present as a position, and why was cannot be resumed, if it cannot.
func (st *stream) locate(ctx context.Context, was position) (now position, g gauge, broken string, err error) {
	identity, err := pg.Identify(ctx, st.Pool)
	if err != nil {
		return now, g, "", err
	}
	err = pg.Patiently(ctx, func() error {
		return pg.Read(ctx, st.Pool, segments, func(tx *pg.Tx) (err error) {
			g, err = readGauge(ctx, tx)
			origin := digest(fmt.Sprint(identity.System, " ", identity.Database, " ", identity.Timeline, " ", identity.Life, " ", g.changelog))
			now = position{Version: positionVersion, Origin: origin, From: snapshot{tx.Snapshot}, Dropped: g.dropped}
			return err
		})
	})
	switch {
	case was.Origin != now.Origin || was.From.Xmax > now.From.Xmax:
		broken = "the changelog was installed anew, or the database was restored, promoted or recovered from a crash"
	case g.prunedPast(was.From.Snapshot):
		broken = "the changelog was pruned beyond this consumer's position"
	}
	return now, g, broken, err
}

func (st *stream) attend(ctx context.Context, was position, resumable bool) error {
	if st.Transient {
		return nil
	}
	var after *string
	if resumable {
		after = new(was.From.String())
	}
	functions := make([]string, len(st.subjects))
	for i, subject := range st.subjects {
		functions[i] = subject.logger.Function
	}
	return st.write(ctx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "SELECT rowtide.attend($1, $2, make_interval(secs => $3), $4, $5, $6)",
			st.Consumer, after, st.Keep.Seconds(), st.MaxEntries, oids(st.tables), functions)
		return err
	})
}

// resume sets the stream's position, and what it owes for each table.
func (st *stream) resume(was, now position, g gauge, broken string) {
	if st.at = was; broken != "" {
		st.at = now
	}
	st.at.Tables, st.at.Owed = nil, nil
	known := map[capture.Name]tableMark{}
	for _, mark := range was.Tables {
		known[mark.Name] = mark
	}
	owed := map[capture.Name]capture.Stale{}
	for _, stale := range was.Owed {
		owed[stale.Table] = stale
	}
	for _, subject := range st.subjects {
		subject.mark.Floor = g.entry
		if old, ok := known[subject.Name]; ok {
			stale := capture.Stale{Table: subject.Name, Cause: capture.Gap, Reason: broken}
			if broken == "" {
				stale.Cause, stale.Reason = subject.mark.since(old)
			}
			if stale.Cause != capture.Gap && subject.mark.Key == old.Key {
				subject.mark.Floor = old.Floor
			}
			if earlier := owed[subject.Name]; earlier.Cause > stale.Cause {
				stale = earlier
			}
			if stale.Cause != 0 {
				st.at.Owed = append(st.at.Owed, stale)
			}
		}
		st.at.Tables = append(st.at.Tables, subject.mark)
	}
}

// verify returns capture.ErrChanged unless tables and triggers are as they were opened.
func (st *stream) verify(ctx context.Context, tx *pg.Tx) error {
	began := time.Now()
	families, err := survey(ctx, tx.Conn, st.tables)
	if err != nil {
		return err
	}
	subjects, err := st.source.subjects(st.rights, st.tables, families)
	if err != nil {
		return err
	}
	for i, now := range subjects {
		if cause, reason := now.mark.since(st.subjects[i].mark); cause != 0 {
			return fmt.Errorf("table %s: %s: %w", now.Name, reason, capture.ErrChanged)
		}
	}
	st.verified, st.verifying = time.Now(), time.Since(began)
	return nil
}
