package pipeline

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
)

const deskEvery = 500 * time.Millisecond

// Desk is where other processes leave Requests for the one that holds the lease.
type Desk interface {
	// Tickets returns the Requests that await an answer, by their ids.
	Tickets(ctx context.Context) (map[string]Request, error)
	Answer(ctx context.Context, id string, outcome *Outcome) error
	// ParkedKeys returns the text of the keys of parked rows.
	ParkedKeys(ctx context.Context) (map[capture.Name][][]string, error)
}

// attend serves the Desk's Requests for as long as their askers wait.
func (g *generation) attend(ctx context.Context, group *errgroup.Group) error {
	serving := map[string]context.CancelFunc{}
	for {
		if err := sleep(ctx, deskEvery); err != nil {
			return err
		}
		tickets, err := g.Desk.Tickets(ctx)
		if err != nil {
			g.Logger.Debug("requests could not be read", "error", err) // an outage shows in the writes
			continue
		}
		for id, withdraw := range serving {
			if _, wanted := tickets[id]; !wanted {
				withdraw()
				delete(serving, id)
			}
		}
		for id, request := range tickets {
			if serving[id] != nil {
				continue
			}
			wanted, withdraw := context.WithCancel(ctx)
			serving[id] = withdraw
			group.Go(func() error {
				if err := g.answer(wanted, id, request); wanted.Err() == nil {
					return err
				}
				return nil
			})
		}
	}
}

func (g *generation) answer(ctx context.Context, id string, request Request) error {
	began, err := pg.Now(ctx, g.source.Pool)
	if err != nil {
		return err
	}
	outcome, err := g.serve(ctx, request, began)
	if err != nil {
		return err
	}
	return g.Desk.Answer(ctx, id, outcome)
}
