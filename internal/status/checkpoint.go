package status

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/deployment"
	"github.com/rowtide/rowtide/internal/state"
)

// patience is how long a server may take to answer.
const patience = 8 * time.Second

// reading is what a destination knows.
type reading struct {
	state.State
	owner  string
	parked map[capture.Name]int64
	// at is by this machine's clock.
	at  time.Time
	err error
}

// readCheckpoint keeps the last reading if it cannot have a new one, so that lag goes on growing.
func readCheckpoint(ctx context.Context, s *deployment.Source, to deployment.Destination, last reading) reading {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	known, checkpoint, err := to.State(ctx)
	next := reading{owner: checkpoint.Owner, at: time.Now()}
	if err == nil && s.Target != nil && to.Sink == s.Target {
		next.parked, err = s.Target.ParkedCounts(ctx)
	}
	if err != nil {
		last.at, last.err = time.Now(), err
		return last
	}
	next.State = *known
	return next
}

func (r reading) unstarted() bool { return r.err == nil && r.Source.Version == 0 }

func (r reading) pipeline(destination string, seen sighting) Pipeline {
	p := Pipeline{
		Destination: destination, Time: r.at.UTC(), Started: r.Source.Version != 0, Owner: r.owner, Trouble: r.Trouble,
		Atomic: r.Source.Atomic, Streams: r.streams(seen.retained[destination]), Tables: []Table{},
	}
	if r.err != nil {
		p.Error = r.err.Error()
	}
	if retained := seen.retained[destination]; retained != nil {
		p.RetainedBytes = new(int64)
		for _, bytes := range retained {
			*p.RetainedBytes += bytes
		}
	}
	if r.unstarted() {
		for _, name := range seen.selected {
			p.Tables = append(p.Tables, Table{Table: name.String(), State: Stopped, Reason: "it has not been started"})
		}
	}
	for _, t := range r.Tables {
		table := r.table(t, r.at.Add(seen.skew))
		if table.Lag != nil && !table.Gone && (p.Lag == nil || *table.Lag > *p.Lag) {
			p.Lag = table.Lag
		}
		p.Tables = append(p.Tables, table)
	}
	slices.SortFunc(p.Tables, func(a, b Table) int { return cmp.Compare(a.Table, b.Table) })
	return p
}

func (r reading) streams(retained map[string]int64) []Stream {
	modes := slices.Collect(maps.Keys(r.Streams))
	for mode, bytes := range retained {
		if bytes > 0 && r.Streams[mode] == nil {
			modes = append(modes, mode)
		}
	}
	slices.Sort(modes)
	streams := make([]Stream, len(modes))
	for i, mode := range modes {
		streams[i].Mode = mode
		if stream := r.Streams[mode]; stream != nil {
			streams[i].Changes = stream.Changes
		}
		if bytes, known := retained[mode]; known {
			streams[i].RetainedBytes = &bytes
		}
	}
	return streams
}

// table describes a table at a moment of the source's clock.
func (r reading) table(t *state.Table, now time.Time) Table {
	table := Table{
		Table: t.Name().String(), Mode: t.Mode, Reason: cmp.Or(t.Stopped, t.Reason), Gone: t.Gone,
		Progress: progress(t), Parked: r.parked[t.Name()], Gaps: t.Gaps,
	}
	switch {
	// A process that retries holds the lease for moments, and its Trouble stays.
	case t.Mode == "" || r.owner == "" || r.Trouble != "":
		table.State = Stopped
		if table.Progress != nil {
			table.Progress.SecondsLeft = nil
		}
	case t.Pending(state.Copy):
		table.State = Copying
	case t.Pending(state.Audit):
		table.State = Reconciling
	default:
		table.State = Streaming
	}
	stream := r.Streams[t.Mode]
	if asOf := t.CurrentAsOf(stream); !asOf.IsZero() {
		lag := max(0, now.Sub(asOf))
		if stream != nil {
			lag += stream.Behind
		}
		table.Lag = new(float64(lag.Milliseconds()) / 1000)
	}
	if d := t.Reconciled; d != nil {
		table.Reconciled = &Reconciled{d.Finished.UTC(), d.Rows, d.Missing, d.Extra, d.Different, d.Differences()}
	}
	return table
}

// progress leaves out sweeps and refreshes, which are how polled tables are streamed.
func progress(t *state.Table) *Progress {
	for _, task := range []*state.Task{t.Task, t.Due} {
		if task == nil || !task.Work.Includes(state.Audit) {
			continue
		}
		p := &Progress{Why: task.Why, Waiting: task.Began.IsZero(), Rows: task.Found.Rows}
		if task.Estimate >= p.Rows {
			p.Estimate = task.Estimate
		}
		if p.Estimate > p.Rows && task.Rate > 0 && !task.Place.SourceDone {
			p.SecondsLeft = new(float64(p.Estimate-p.Rows) / task.Rate)
		}
		return p
	}
	return nil
}
