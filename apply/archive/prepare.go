package archive

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/capture"
)

// Prepare leaves its claims to be stored with the next commit. Stored sooner,
// a crash could keep the claim and lose the mark that the table needs a read.
func (w *writer) Prepare(ctx context.Context, targets []apply.Target) ([]apply.Content, error) {
	if err := checkNames(targets); err != nil {
		return nil, err
	}
	contents := make([]apply.Content, len(targets))
	tables := make([]*table, len(targets))
	for i, target := range targets {
		name := target.Table.Name
		if tables[i] = w.tables[name]; tables[i] != nil {
			contents[i] = apply.Claimed
		} else {
			tables[i] = w.add(claim{Schema: name.Schema, Table: name.Table, Folder: tableFolder(name)})
		}
	}

	found := make([]survey, len(targets))
	err := w.leased(ctx, func(ctx context.Context) error {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(parallelCalls)
		for i, t := range tables {
			group.Go(func() (err error) {
				found[i], err = w.survey(ctx, t.Folder)
				return err
			})
		}
		return group.Wait()
	})
	if err != nil {
		return nil, err
	}
	for i, t := range tables {
		if t.Written && found[i].empty {
			t.Written, contents[i] = false, apply.Unclaimed
		}
		w.state.Last.advance(found[i].last)
	}
	return contents, nil
}

func (w *writer) add(c claim) *table {
	c.Folder = w.folders.add(c.Folder)
	t := &table{claim: c}
	w.tables[capture.Name{Schema: c.Schema, Table: c.Table}] = t
	w.claimed = append(w.claimed, t)
	return t
}

// survey is what a table's folder holds.
type survey struct {
	empty bool
	// last covers the objects beyond the checkpoint, which exist if that was
	// removed, or restored from an older copy.
	last place
}

func (w *writer) survey(ctx context.Context, folder string) (found survey, err error) {
	dir := w.dir + folder + "/"
	found.empty = true
	err = w.storage.list(ctx, dir, "", func(name string) bool {
		_, ours := parsePlace(name)
		found.empty = !ours
		return found.empty
	})
	if err != nil || found.empty {
		return found, err
	}
	after := ""
	if w.state.Last.Date != "" {
		after = w.state.Last.String()
	}
	err = w.storage.list(ctx, dir, after, func(name string) bool {
		if p, ours := parsePlace(name); ours {
			found.last.advance(p)
		}
		return true
	})
	return found, err
}
