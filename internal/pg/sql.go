package pg

import (
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/rowtide/rowtide/capture"
)

// Ident quotes one identifier.
func Ident(name string) string { return pgx.Identifier{name}.Sanitize() }

// Qualified quotes a table's name.
func Qualified(name capture.Name) string { return pgx.Identifier{name.Schema, name.Table}.Sanitize() }

// Literal quotes text, whatever standard_conforming_strings is.
func Literal(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}

// From names a table's own rows: with its partitions, without its heirs.
func From(table *capture.Table) string {
	if table.Kind == capture.Ordinary {
		return "ONLY " + Qualified(table.Name)
	}
	return Qualified(table.Name)
}

// term is a column of the table called t, as it is ordered and compared.
type term struct {
	expression, typeName, operators string
}

func termOf(column capture.Column) term {
	expression := "t." + Ident(column.Name)
	switch {
	case column.Type.Operators == "":
		return term{"(" + expression + `::text COLLATE "C")`, "text", "pg_catalog"}
	case column.TypeOID != column.Type.OID: // a domain over an enum has no operators of its own
		expression += "::" + column.Type.Name
	}
	return term{expression, column.Type.Name, column.Type.Operators}
}

// operator names the type's own operator. Left to the search path, citext would
// be compared as text but sorted as citext, and a page would skip rows.
func (t term) operator(symbol string) string {
	return " OPERATOR(" + Ident(t.operators) + "." + symbol + ") "
}

// OrderBy lists columns of the table called t for an ORDER BY.
func OrderBy(table *capture.Table, columns []int) string {
	parts := make([]string, len(columns))
	for n, i := range columns {
		parts[n] = termOf(table.Columns[i]).expression
	}
	return strings.Join(parts, ", ")
}

// After is the condition that a row of the table called t sorts, by OrderBy,
// after the values in the parameters numbered from first on.
func After(table *capture.Table, columns []int, first int) string {
	terms := make([]term, len(columns))
	values := make([]string, len(columns))
	uniform := true
	for n, i := range columns {
		terms[n] = termOf(table.Columns[i])
		values[n] = fmt.Sprintf("$%d::%s", first+n, terms[n].typeName)
		uniform = uniform && terms[n].operators == terms[0].operators
	}
	if uniform {
		return "(" + OrderBy(table, columns) + ")" + terms[0].operator(">") + "(" + strings.Join(values, ", ") + ")"
	}
	// A row comparison takes all its operators from one schema.
	last := len(terms) - 1
	condition := terms[last].expression + terms[last].operator(">") + values[last]
	for n := last - 1; n >= 0; n-- {
		t := terms[n]
		condition = fmt.Sprintf("%[1]s%[2]s%[4]s AND (%[1]s%[3]s%[4]s OR %[5]s)",
			t.expression, t.operator(">="), t.operator(">"), values[n], condition)
	}
	return "(" + condition + ")"
}
