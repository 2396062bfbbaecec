package deployment

import (
	"context"
	"errors"
	"io"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/record"
	"github.com/rowtide/rowtide/internal/source"
	"github.com/rowtide/rowtide/internal/state"
)

// Tail prints the changes from now on, until ctx ends. It uses what is installed
// without being its consumer, so it leaves nothing behind.
func (d *Deployment) Tail(ctx context.Context, selected []Selected, wal2json bool, out io.Writer) error {
	group, following := errgroup.WithContext(ctx)
	var turn sync.Mutex
	for _, s := range selected {
		t := &tail{Selected: s, wal2json: wal2json, out: out, turn: &turn, size: batchBytes(len(selected)), positions: map[string]capture.Position{}}
		group.Go(func() error { return s.blame(pg.Explain(t.run(following))) })
	}
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// tail follows one source.
type tail struct {
	Selected
	wal2json bool
	size     int
	out      io.Writer
	db       *source.Source
	// known has each table as it was last followed.
	known map[capture.Name]*state.Table
	// turn is held while a line is unfinished, and guards positions.
	turn      *sync.Mutex
	positions map[string]capture.Position
}

func (t *tail) run(ctx context.Context) error {
	db, err := t.Connect(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	t.db, t.known = db, map[capture.Name]*state.Table{}
	for {
		if err := t.followAll(ctx, db); !errors.Is(err, capture.ErrChanged) {
			return err
		}
	}
}

func (t *tail) followAll(ctx context.Context, db *source.Source) error {
	tables, unmatched, err := t.tables(ctx, db)
	if err != nil {
		return err
	}
	for _, table := range tables {
		table.GuardHidden(t.known)
		t.known[table.Name()] = &state.Table{Shape: table.Shape}
	}
	consumer := t.readers()[0].Consumer
	consumer.Transient = true
	modes := db.Modes(consumer, tables)
	choices, err := modes.Choose(ctx, tables, source.Policy{})
	if err != nil {
		return err
	}
	problems := unmatched
	byShape := map[*capture.Table]*source.Table{}
	for _, table := range tables {
		problems, byShape[table.Table] = append(problems, table.Problem), table
	}
	if err := fault.Summarize(problems); err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	for _, mode := range modes {
		name := mode.Traits().Name
		shapes := source.Covered(name, choices, nil)
		if len(shapes) == 0 {
			continue
		}
		group.Go(func() error {
			t.turn.Lock()
			from := t.positions[name]
			t.turn.Unlock()
			stream, err := mode.Open(ctx, shapes, from)
			if err != nil {
				return err
			}
			defer func() {
				closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), glanceTimeout)
				defer cancel()
				_ = stream.Close(closing) // it holds nothing on the source
			}()
			t.Logger.Info("following", "mode", name, "tables", len(shapes))
			return t.follow(ctx, name, stream, source.LimitFor(t.size, shapes...), byShape)
		})
	}
	return group.Wait()
}

func (t *tail) follow(ctx context.Context, mode string, stream capture.Stream, limit capture.Limit, tables map[*capture.Table]*source.Table) error {
	encode := t.encoder()
	var text []byte
	holding := false
	defer func() {
		if holding {
			t.turn.Unlock()
		}
	}()
	for {
		batch, err := stream.Read(ctx, limit)
		if err != nil {
			return err
		}
		for _, stale := range batch.Stale {
			t.Logger.Warn("some changes cannot be shown", "table", stale.Table.String(), "cause", stale.Reason)
		}
		shaped, err := t.shape(ctx, batch.Changes, tables)
		if err != nil {
			return err
		}
		if text, err = encode(text[:0], shaped, batch.Partial); err != nil {
			return err
		}
		if !holding {
			t.turn.Lock()
			holding = true
		}
		if len(text) > 0 {
			if _, err := t.out.Write(text); err != nil {
				return err
			}
		}
		t.positions[mode] = batch.Position
		stream.Acknowledge(batch.Position)
		if !t.wal2json || !batch.Partial {
			holding = false
			t.turn.Unlock()
		}
	}
}

// shape applies the tables' settings. As in the archive, a row that they cannot
// judge without a value that was not sent is read again.
func (t *tail) shape(ctx context.Context, changes []capture.Change, tables map[*capture.Table]*source.Table) (shaped []capture.Change, err error) {
	incomplete := map[*capture.Table][]capture.Row{}
	for _, c := range changes {
		if c.Op == capture.Update && !c.New.Whole() && tables[c.Table].Shaper.NeedsWhole() {
			incomplete[c.Table] = append(incomplete[c.Table], c.New)
		}
	}
	for table, keys := range incomplete {
		for len(keys) > 0 {
			err := pg.Patiently(ctx, func() error {
				found, n, err := pg.Refresh(ctx, t.db.Pool, table, keys, t.size)
				if err == nil {
					changes, keys = append(changes, found...), keys[n:]
				}
				return err
			})
			if err != nil {
				return nil, err
			}
		}
	}
	for i := 0; i < len(changes) && err == nil; i++ {
		shaped, err = tables[changes[i].Table].Shaper.Apply(shaped, changes[i])
	}
	return shaped, err
}

func (t *tail) encoder() func(dst []byte, changes []capture.Change, partial bool) ([]byte, error) {
	if t.wal2json {
		return record.NewWal2JSON().Append
	}
	encoder := record.NewEncoder(t.Config.Name)
	return func(dst []byte, changes []capture.Change, _ bool) (_ []byte, err error) {
		for i := 0; i < len(changes) && err == nil; i++ {
			dst, err = encoder.Append(dst, &changes[i])
		}
		return dst, err
	}
}
