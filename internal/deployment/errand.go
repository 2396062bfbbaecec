package deployment

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/rowtide/rowtide/apply/mongodb"
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/pipeline"
	"github.com/rowtide/rowtide/internal/state"
)

// errand is a Request that another process must serve, because it holds the lease.
type errand struct {
	source           *Source
	to               Destination
	request          pipeline.Request
	acceptsNewSource bool

	// ticket is the request's id in the target; began serves an archive, which takes no requests.
	ticket string
	began  time.Time
}

// follow serves pipeline.Options.Delegate.
func (e *errand) follow(ctx context.Context) (*pipeline.Outcome, error) {
	if e.to.Name == archiveName {
		return e.observe(ctx)
	}
	target := e.source.Target
	if e.ticket == "" {
		body, err := json.Marshal(e.request)
		if err == nil {
			e.ticket, err = target.Ask(ctx, body)
		}
		return nil, err
	}
	body, err := target.Reply(ctx, e.ticket)
	if err != nil {
		e.ticket = "" // it may have expired
	}
	if body == nil {
		return nil, err
	}
	outcome := new(pipeline.Outcome)
	return outcome, json.Unmarshal(body, outcome)
}

// observe waits for the archive's own writer to pass the moment of the request.
func (e *errand) observe(ctx context.Context) (*pipeline.Outcome, error) {
	if e.request.Resync && !e.acceptsNewSource {
		return nil, fault.Permanentf("another process is writing the archive; stop it, then run resync again")
	}
	if e.began.IsZero() {
		db, err := e.source.Connect(ctx)
		if err != nil {
			return nil, err
		}
		defer db.Close()
		if e.began, err = pg.Now(ctx, db.Pool); err != nil {
			return nil, err
		}
	}
	known, _, err := e.to.State(ctx)
	if err != nil || len(known.Tables) == 0 {
		return nil, err
	}
	outcome := new(pipeline.Outcome)
	for name, t := range known.Tables {
		if t.Gone {
			continue
		}
		if t.Mode != "" && (t.Pending(state.Repair) || known.Streams[t.Mode].TableAsOf(name).Before(e.began)) {
			return nil, nil
		}
		outcome.Tables = append(outcome.Tables, pipeline.TableOutcome{Name: name, Stopped: t.Stopped})
	}
	return outcome, nil
}

func (e *errand) withdraw(ctx context.Context) {
	if e.ticket != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = e.source.Target.Withdraw(ctx, e.ticket) // it expires by itself
	}
}

// desk is the owner's side of errands.
type desk struct{ target *mongodb.Sink }

func (d desk) Tickets(ctx context.Context) (map[string]pipeline.Request, error) {
	pending, err := d.target.Pending(ctx)
	if err != nil {
		return nil, err
	}
	tickets := make(map[string]pipeline.Request, len(pending))
	for _, p := range pending {
		var request pipeline.Request
		if err := json.Unmarshal(p.Body, &request); err != nil {
			return nil, fmt.Errorf("request %s: %w", p.ID, err)
		}
		tickets[p.ID] = request
	}
	return tickets, nil
}

func (d desk) Answer(ctx context.Context, id string, outcome *pipeline.Outcome) error {
	body, err := json.Marshal(outcome)
	if err != nil {
		return err
	}
	return d.target.Answer(ctx, id, body)
}

func (d desk) ParkedKeys(ctx context.Context) (map[capture.Name][][]string, error) {
	parked, err := d.target.Parked(ctx)
	keys := map[capture.Name][][]string{}
	for _, p := range parked {
		keys[p.Table] = append(keys[p.Table], p.Key)
	}
	return keys, err
}
