package document_test

import (
	"strings"
	"testing"

	"github.com/rowtide/rowtide/apply/mongodb/internal/document"
	"github.com/rowtide/rowtide/capture"
)

// workloads returns functions that each convert one row into a reused buffer.
func workloads(t testing.TB) map[string]func() {
	of := func(kind capture.Kind) *capture.Type { return &capture.Type{Kind: kind, Scale: 2, Elem: intType} }
	workload := func(table *capture.Table, row capture.Row) func() {
		codec, buffer := compile(t, table, document.Options{}), make([]byte, 0, 4096)
		return func() {
			var doc []byte
			var err error
			if len(table.Key) == 0 {
				doc, _, err = codec.AppendKeyless(buffer, row)
			} else {
				doc, err = codec.AppendDocument(buffer, row)
			}
			if err != nil {
				t.Fatal(err)
			}
			document.AppendCanonical(doc, doc)
		}
	}
	const moment = "2026-01-02 03:04:05.000006"
	return map[string]func(){
		"pgbench_accounts": workload(tableOf([]int{0}, intType, intType, intType, textType), rowOf("734211", "8", "-4312", strings.Repeat(" ", 84))),
		"pgbench_history": workload(tableOf(nil, intType, intType, intType, intType, timestampType, textType),
			rowOf("71", "8", "734211", "-4312", moment, null)),
		"mixed": workload(tableOf([]int{0, 1}, of(capture.UUID), timestampType, numericType, of(capture.Money), of(capture.Float),
			of(capture.Bool), of(capture.Bytes), of(capture.Array), of(capture.Range), jsonType),
			rowOf("30313233-3435-3637-3839-616263646566", moment, "1234.50", "$1,234.50", "1.5",
				"t", `\x00ff`, "{1,2,3}", "[1,5)", `{"tags": ["a\n", "b"], "n": 7, "price": 9.95}`)),
	}
}

func TestCommonTypesDoNotAllocate(t *testing.T) {
	for name, convert := range workloads(t) {
		if n := testing.AllocsPerRun(100, convert); n > 0 {
			t.Errorf("%s: %v allocations per row", name, n)
		}
	}
}

func BenchmarkRow(b *testing.B) {
	for name, convert := range workloads(b) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				convert()
			}
		})
	}
}
