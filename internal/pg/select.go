package pg

import (
	"context"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/rowtide/rowtide/capture"
)

// Found is a row as a Tx sees it.
type Found struct {
	Row capture.Row
	// Version is the row's xmin, or zero for a view.
	Version uint32
}

// Query selects rows of one table, which it calls t.
type Query struct {
	// Clauses follow the table in the statement: WHERE, ORDER BY, LIMIT.
	Clauses string
	// Arguments are the text of $1 and up.
	Arguments [][]byte
	// KeysOnly leaves all other columns Unchanged.
	KeysOnly bool
	// MaxBytes, unless zero, stops keeping rows once their text has reached it.
	MaxBytes int
}

// Result is the answer to a Query.
type Result struct {
	Rows  []Found
	Bytes int
	// Cut reports that rows were left out for MaxBytes.
	Cut bool
}

// Select runs a Query. If the table no longer has the shape that it was
// described with, the error wraps capture.ErrChanged.
func (tx *Tx) Select(ctx context.Context, table *capture.Table, q Query) (Result, error) {
	return tx.collect(ctx, table, selectList(table, q.KeysOnly)+" "+q.Clauses, q)
}

// selectList asks for * rather than for the columns that we know, so that the
// answer itself shows a column that was added, renamed or retyped.
func selectList(table *capture.Table, keysOnly bool) string {
	list := "t.*"
	if keysOnly {
		list = ""
		for n, i := range table.Key {
			if n > 0 {
				list += ", "
			}
			list += "t." + Ident(table.Columns[i].Name)
		}
	}
	version := "t.xmin"
	if table.Kind == capture.View || table.Kind == capture.Foreign {
		version = "0"
	}
	return "SELECT " + list + ", " + version + " FROM " + From(table) + " AS t"
}

func (tx *Tx) collect(ctx context.Context, table *capture.Table, sql string, q Query) (Result, error) {
	columns := table.Key
	if !q.KeysOnly {
		columns = make([]int, len(table.Columns))
		for i := range columns {
			columns[i] = i
		}
	}
	var (
		result Result
		arena  Arena
	)
	reader := tx.Conn.PgConn().ExecParams(ctx, sql, q.Arguments, nil, nil, nil)
	fits := matches(table, columns, reader.FieldDescriptions())
	for fits && reader.NextRow() {
		if result.Cut = q.MaxBytes > 0 && arena.Bytes >= q.MaxBytes; result.Cut {
			break
		}
		values := reader.Values()
		row := arena.Row(len(table.Columns))
		for n, i := range columns {
			row[i] = arena.Value(values[n])
		}
		version, _ := strconv.ParseUint(string(values[len(columns)]), 10, 32) // an xid or a literal 0
		result.Rows = append(result.Rows, Found{Row: row, Version: uint32(version)})
	}
	if _, err := reader.Close(); err != nil {
		return Result{}, classify(err, table)
	}
	if !fits {
		return Result{}, fmt.Errorf("table %s has other columns than before: %w", table.Name, capture.ErrChanged)
	}
	result.Bytes = arena.Bytes
	return result, nil
}

func matches(table *capture.Table, columns []int, fields []pgconn.FieldDescription) bool {
	if len(fields) != len(columns)+1 {
		return false
	}
	for n, i := range columns {
		field, column := fields[n], table.Columns[i]
		if field.Name != column.Name || field.DataTypeOID != column.Type.OID {
			return false
		}
		// The server does not trace a virtual generated column to its table.
		if field.TableOID != 0 && (field.TableOID != table.OID || int16(field.TableAttributeNumber) != column.Number) {
			return false
		}
	}
	return true
}

// nextSize picks how many rows to ask for after a Result, so that wide rows are
// not fetched only to be cut.
func nextSize(last Result, limit capture.Limit) int {
	rows := len(last.Rows)
	return max(1, min(limit.Changes, 64*rows, limit.Bytes/(last.Bytes/max(rows, 1)+1)))
}

// firstSize is how many rows to ask for when their width is unknown.
const firstSize = 256
