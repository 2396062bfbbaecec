package status

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/deployment"
	"github.com/rowtide/rowtide/internal/pg"
)

// sighting is what a source has said of itself.
type sighting struct {
	// skew is how far its clock is ahead of this machine's.
	skew time.Duration
	// retained is by destination, then by mode.
	retained map[string]map[string]int64
	warnings []Warning
	// selected lists the tables if some destination has no checkpoint to list them.
	selected []capture.Name
	err      error
}

// examine asks the source, given a reading of each destination. It keeps the last skew if it cannot.
func examine(ctx context.Context, s *deployment.Source, readings []reading, last sighting) sighting {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	next := sighting{skew: last.skew, retained: map[string]map[string]int64{}}
	next.err = pg.Explain(next.fill(ctx, s, readings))
	return next
}

func (seen *sighting) fill(ctx context.Context, s *deployment.Source, readings []reading) error {
	db, err := s.Connect(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	// Counting from before the question errs towards more lag, never less.
	asked := time.Now()
	now, err := pg.Now(ctx, db.Pool)
	if err != nil {
		return err
	}
	seen.skew = now.Sub(asked)

	if slices.ContainsFunc(readings, reading.unstarted) {
		survey, err := db.Survey(ctx)
		if err != nil {
			return err
		}
		for _, t := range survey.Tables {
			seen.selected = append(seen.selected, t.Name())
		}
	}
	for i, to := range s.Destinations {
		if err := readings[i].CheckSource(db.Identity); err != nil {
			return err
		}
		retained := map[string]int64{}
		for _, mode := range db.Modes(to.Consumer, nil) {
			health, err := mode.Inspect(ctx, nil)
			if err != nil {
				return fmt.Errorf("inspect %s mode: %w", mode.Traits().Name, err)
			}
			retained[mode.Traits().Name] = health.RetainedBytes
			for _, f := range health.Findings {
				if warning := (Warning{f.Problem, f.Fix}); !slices.Contains(seen.warnings, warning) {
					seen.warnings = append(seen.warnings, warning)
				}
			}
		}
		seen.retained[to.Name] = retained
	}
	return nil
}
