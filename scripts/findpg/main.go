// Findpg prints the bin directory of the PostgreSQL that the demo and the tests
// would use, so that scripts need not repeat the search.
//
//	findpg VERSION [EXTENSION...]
//
// Version 0 means the newest.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/pgratchet/pgratchet/internal/cluster"
)

func main() {
	install, err := find(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "findpg:", err)
		os.Exit(1)
	}
	fmt.Println(install.Dir)
}

func find(args []string) (cluster.Install, error) {
	if len(args) == 0 {
		return cluster.Install{}, errors.New("usage: findpg VERSION [EXTENSION...]")
	}
	major, err := strconv.Atoi(args[0])
	if err != nil {
		return cluster.Install{}, err
	}
	return cluster.Find(context.Background(), major, args[1:]...)
}
