package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rowtide/rowtide/capture"
)

func relation(schema, table string, kind capture.TableKind) Relation {
	return Relation{Name: capture.Name{Schema: schema, Table: table}, Kind: kind}
}

var relations = []Relation{
	relation("sales", "leads", capture.Ordinary),
	relation("public", "orders", capture.Ordinary),
	relation("public", "tmp_a", capture.Ordinary),
	relation("public", "events", capture.Partitioned),
	{Name: capture.Name{Schema: "public", Table: "events_1"}, Kind: capture.Ordinary, Partition: true},
	relation("reports", "totals", capture.View),
	relation("rowtide", "changelog", capture.Ordinary),
	relation("pg_catalog", "pg_class", capture.Ordinary),
}

func selected(t *testing.T, s Source, all []Relation) string {
	t.Helper()
	selection, err := s.Select(all)
	if err != nil {
		return err.Error()
	}
	var found []string
	for _, table := range selection.Tables {
		found = append(found, table.Name.String())
	}
	for _, err := range selection.Unmatched {
		found = append(found, fmt.Sprintf("(%v)", err))
	}
	return strings.Join(found, " ")
}

func TestSelect(t *testing.T) {
	for settings, want := range map[string]string{
		"":                                        "public.events public.orders public.tmp_a",
		`include: ["*.*"]`:                        "public.events public.orders public.tmp_a sales.leads",
		"exclude: [tmp_*, ORDERS, gone]":          "public.events",
		"include: [tmp_a], exclude: [tmp_*]":      "public.tmp_a",
		"include: [orders], exclude: [orders]":    "(exclude leaves no table to capture; narrow it, or widen include)",
		"include: [], tables: {reports.totals: }": "reports.totals",
		"include: [orders, public.oders]":         `public.orders (include: "public.oders" matches nothing; did you mean "public.orders"?)`,
		"include: [reports.*]": `(include: "reports.*" matches nothing that globs take: they skip views, foreign tables, partitions ` +
			"and system schemas, such as reports.totals; name a view or foreign table exactly)",
		"exclude: [public.events_1]": "exclude: public.events_1 is a partition, and is captured only as part of its root; " +
			`name the root, which SELECT pg_partition_root('"public"."events_1"') shows`,
		"include: [], tables: {orders: {}, public.Orders: {}}": `tables: "orders" and "public.Orders" are both public.orders; keep one entry`,
	} {
		same(t, selected(t, parse(t, "sources: [{name: a, url: b, "+settings+"}]").Sources[0], relations), want)
	}
}
