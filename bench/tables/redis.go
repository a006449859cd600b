//go:build linux

package main

import (
	"bufio"
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"

	"penstock/bench/internal/lab"
	"penstock/bench/internal/process"
)

// redis holds each order as a string, and each account as a set of its orders' keys.
// The numbers in its keys have the 12 digits that redis-benchmark puts for __rand_int__.
type redis struct {
	*process.Process
	testbed *testbed
	port    string
}

func (s *testbed) startRedis(ctx context.Context, latest []int) (*redis, error) {
	ports, err := lab.FreePorts()
	if err != nil {
		return nil, err
	}
	r := &redis{testbed: s, port: strconv.Itoa(int(ports[0]))}
	command := exec.Command("redis-server", "--bind", lab.Loopback, "--port", r.port, "--save", "", "--dir", s.Folder)
	if command.Err != nil {
		return nil, fmt.Errorf("%w; on Debian or Ubuntu run `sudo apt-get install redis-server`", command.Err)
	}
	if r.Process, err = s.startDatabase(ctx, command, ports[0]); err != nil {
		return nil, err
	}
	_, err = runTool(r.tool(ctx, "redis-cli", "--pipe"), func(w *bufio.Writer) {
		const command = "*3\r\n$%d\r\n%s\r\n$%d\r\n%s\r\n$%d\r\n%s\r\n"
		var value []byte
		for key, write := range latest {
			name, account := fmt.Sprintf("%s%012d", keyPrefix, key), fmt.Sprintf("account-%012d", key%s.data.accounts())
			value = s.data.appendValue(value[:0], write)
			_, _ = fmt.Fprintf(w, command+command, 3, "SET", len(name), name, len(value), value, 4, "SADD", len(account), account, len(name), name)
		}
	})
	return r, err
}

func (r *redis) tool(ctx context.Context, program string, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, program, append([]string{"-h", lab.Loopback, "-p", r.port}, args...)...)
}

func (r *redis) trial(kind lookUp) *trial {
	// redis-benchmark takes a count and no time.
	data, requests := r.testbed.data, 40_000*r.testbed.lookUpSeconds()
	choices, command := data.keys, []string{"GET", keyPrefix + "__rand_int__"}
	if kind == byIndex {
		choices, command = data.accounts(), []string{"SORT", "account-__rand_int__", "BY", "nosort", "GET", "*"}
	}
	args := append([]string{"-q", "-c", strconv.Itoa(lookUpConnections), "-n", strconv.Itoa(requests), "-r", strconv.Itoa(choices)}, command...)
	return &trial{run: func(ctx context.Context) (sample, error) {
		used, err := lab.CPUDuring(r, func() error {
			_, err := runTool(r.tool(ctx, "redis-benchmark", args...), nil)
			return err
		})
		if err != nil {
			return nil, err
		}
		stats, err := runTool(r.tool(ctx, "redis-cli", "INFO", "stats"), nil)
		if err == nil && !strings.Contains(stats, "keyspace_misses:0\r") {
			err = fmt.Errorf("some look-ups in Redis found nothing:\n%s", stats)
		}
		return sample{perCPUSecond: float64(requests) / used.Seconds()}, err
	}}
}
