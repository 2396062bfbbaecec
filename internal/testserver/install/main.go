// Command install makes sure that the named tools are there, and prints the directory of each one's programs.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"slices"

	"github.com/rowtide/rowtide/internal/testserver"
)

var tools = []testserver.Tool{
	testserver.PostgresTool, testserver.MongoTool, testserver.MongoImportTool, testserver.SeaweedTool, testserver.LintTool,
}

func main() {
	log.SetFlags(0)
	pinned := flag.Bool("pinned", false, "install the pinned version even if the system has a suitable one")
	flag.Parse()
	locate := testserver.Tool.Dir
	if *pinned {
		locate = testserver.Tool.Install
	}
	for _, name := range flag.Args() {
		i := slices.IndexFunc(tools, func(t testserver.Tool) bool { return t.Name() == name })
		if i < 0 {
			log.Fatalf("unknown tool %q", name)
		}
		dir, err := locate(tools[i], context.Background())
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(dir)
	}
}
