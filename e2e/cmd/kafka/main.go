// Command kafka runs the test suite's three-node cluster until it is interrupted, so that many test runs can share it.
//
// With an argument, which is a kraft.Config in JSON, it runs that cluster instead, and prints its first node's
// listeners as a JSON object.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"penstock/e2e/internal/install"
	"penstock/e2e/internal/kraft"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	installer, err := install.New()
	if err != nil {
		return err
	}
	config := kraft.Config{
		Controllers: []int32{1, 2, 3},
		// A TCP relay cannot rewrite addresses, so a benchmark's one binds those that this listener advertises.
		Listeners: map[string]string{"RELAYED": "PLAINTEXT"},
		Advertise: func(addr string) string { return strings.Replace(addr, "127.0.0.1:", "127.0.0.2:", 1) },
	}
	custom := len(os.Args) > 1
	if custom {
		config = kraft.Config{}
		if err := json.Unmarshal([]byte(os.Args[1]), &config); err != nil {
			return fmt.Errorf("the argument is not a kraft.Config in JSON: %w", err)
		}
	}
	cluster, err := kraft.Start(installer, config)
	if err != nil {
		return err
	}
	defer cluster.Close()
	if custom {
		addrs := map[string]string{kraft.Plain: cluster.Addrs(kraft.Plain)[0]}
		for listener := range config.Listeners {
			addrs[listener] = cluster.Addrs(listener)[0]
		}
		if err := json.NewEncoder(os.Stdout).Encode(addrs); err != nil {
			return err
		}
	} else {
		fmt.Printf("export PENSTOCK_TEST_BROKERS=%s\n", strings.Join(cluster.Addrs(kraft.Plain), ","))
	}
	<-ctx.Done()
	return nil
}
