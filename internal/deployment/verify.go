package deployment

import (
	"context"
	"errors"
	"slices"

	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/reconcile"
	"github.com/rowtide/rowtide/internal/source"
	"github.com/rowtide/rowtide/internal/state"
)

// maxExamples is how many differing rows of a table are named.
const maxExamples = 25

// Verification is what verify says of one source.
type Verification struct {
	Name   string              `json:"name"`
	Tables []TableVerification `json:"tables"`
}

// TableVerification is part of a Verification.
type TableVerification struct {
	Table     string `json:"table"`
	Rows      int64  `json:"rows"`
	Missing   int64  `json:"missing"`
	Extra     int64  `json:"extra"`
	Different int64  `json:"different"`
	// Changing counts rows that were written too often to be judged.
	Changing int64 `json:"changing"`
	// Differences names the first of them.
	Differences []Difference `json:"differences,omitempty"`
	// Error is why the table was not compared to its end.
	Error string `json:"error,omitempty"`
}

// Differs reports whether any row is wrong.
func (t TableVerification) Differs() bool { return t.Missing+t.Extra+t.Different > 0 }

// Difference is one row that is not stored as it should be.
type Difference struct {
	Kind   reconcile.Kind `json:"kind"`
	Key    string         `json:"key"`
	Fields []string       `json:"fields,omitempty"`
}

// Verify compares the sources with the target, and changes nothing.
func (d *Deployment) Verify(ctx context.Context, selected []Selected) ([]Verification, error) {
	if d.mongo == nil {
		return nil, fault.Usagef("verify compares with MongoDB; set target.url, or pass --target")
	}
	verifications := make([]Verification, len(selected))
	for i, s := range selected {
		verifications[i] = Verification{Name: s.Config.Name, Tables: []TableVerification{}}
	}
	size := batchBytes(min(len(selected), parallelSources))
	err := visit(ctx, selected, parallelSources, func(i int, s Selected, db *source.Source) error {
		known, _, err := s.Destinations[0].State(ctx)
		if err != nil {
			return err
		}
		if err := known.CheckSource(db.Identity); err != nil {
			return err
		}
		tables, errs, err := s.tables(ctx, db)
		if err != nil {
			return err
		}
		for _, t := range tables {
			stored := known.Tables[t.Name()]
			if t.GuardHidden(known.Tables); stored != nil && stored.Pending(state.Repair) {
				s.Logger.Warn("the table is still being copied or repaired", "table", t.Name().String())
			}
			result, err := s.verify(ctx, db.Reader(t, size))
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if err != nil {
				result.Error, errs = err.Error(), append(errs, err)
			}
			verifications[i].Tables = append(verifications[i].Tables, result)
		}
		return errors.Join(errs...)
	})
	return verifications, err
}

// tables returns the selected tables, and the configuration's patterns that match nothing.
func (s Selected) tables(ctx context.Context, db *source.Source) (tables []*source.Table, unmatched []error, err error) {
	survey, err := db.Survey(ctx)
	if err != nil {
		return nil, nil, err
	}
	if tables, err = source.Pick(survey.Tables, s.Tables); len(s.Tables) > 0 {
		return tables, nil, err
	}
	return tables, slices.Clone(survey.Unmatched), err
}

func (s *Source) verify(ctx context.Context, reader source.Reader) (result TableVerification, err error) {
	result.Table = reader.Name().String()
	if reader.Problem != nil {
		return result, reader.Problem
	}
	table := reader.Table.Table
	c := &reconcile.Comparison{Reader: reader, Mirror: s.Target, Settle: observer{s.Destinations[0], reader}.settle}
	c.Report = func(_ context.Context, differences []reconcile.Difference) error {
		for _, d := range differences {
			if d.Kind == reconcile.Changing || len(result.Differences) == maxExamples {
				continue
			}
			if d.Key != nil {
				d.Label = table.DescribeKey(d.Key)
			}
			result.Differences = append(result.Differences, Difference{d.Kind, d.Label, d.Fields})
		}
		return nil
	}
	if len(table.Key) == 0 {
		_, err = c.LiveBalance(ctx)
	} else {
		err = c.Keyed(ctx, state.Place{})
	}
	found := c.Found
	result.Rows, result.Missing, result.Extra, result.Different, result.Changing = found.Rows, found.Missing, found.Extra, found.Different, found.Changing
	return result, err
}
