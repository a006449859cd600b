//go:build linux

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"penstock/bench/internal/lab"
	"penstock/bench/internal/process"
)

// The account has a column of its own and the value is plain text, so that PostgreSQL parses no JSON.
const (
	postgresBefore = `BEGIN;
CREATE UNLOGGED TABLE orders (key text COLLATE "C", account integer, value text);
COPY orders FROM STDIN WITH (FREEZE);
`
	postgresAfter = `\.
COMMIT;
ALTER TABLE orders ADD PRIMARY KEY (key);
CREATE INDEX orders_account ON orders (account);
ANALYZE orders;
CREATE EXTENSION pg_prewarm;
SELECT pg_prewarm('orders'), pg_prewarm('orders_pkey'), pg_prewarm('orders_account');
`
	// \gset fails unless there is exactly one row.
	postgresByKey   = "\\set n random(0, %d)\nSELECT key, value FROM orders WHERE key = '" + keyPrefix + "' || lpad(:n, 9, '0') \\gset\n"
	postgresByIndex = "\\set n random(0, %d)\nSELECT key, value FROM orders WHERE account = :n;\n"
)

// postgresWarmUp is the seconds that are not counted, in which each new session maps the shared buffers.
const postgresWarmUp = 4

type postgres struct {
	*process.Process
	testbed *testbed
	// bin is the folder of its programs.
	bin, port string
}

// findPostgres knows that Debian keeps the server's programs off the PATH.
func findPostgres() (bin string, _ error) {
	if server, err := exec.LookPath("postgres"); err == nil {
		server, err = filepath.EvalSymlinks(server)
		return filepath.Dir(server), err
	}
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres"); len(found) > 0 { // The pattern is valid.
		return filepath.Dir(found[len(found)-1]), nil
	}
	return "", errors.New("cannot find PostgreSQL; on Debian or Ubuntu run `sudo apt-get install postgresql`")
}

func (s *testbed) startPostgres(ctx context.Context, latest []int) (*postgres, error) {
	bin, binErr := findPostgres()
	ports, portsErr := lab.FreePorts()
	if err := errors.Join(binErr, portsErr); err != nil {
		return nil, err
	}
	folder, err := os.MkdirTemp("", "penstock-bench-postgres-")
	if err != nil {
		return nil, err
	}
	s.AtClose(func() { _ = os.RemoveAll(folder) })
	p := &postgres{testbed: s, bin: bin, port: strconv.Itoa(int(ports[0]))}
	initdb := exec.CommandContext(ctx, filepath.Join(bin, "initdb"), "--no-sync", "--auth=trust", "--username=bench", "--locale=C", folder)
	server := exec.Command(filepath.Join(bin, "postgres"), "-D", folder, "-h", lab.Loopback, "-p", p.port, "-k", "", "--fsync=off", "--autovacuum=off",
		"--maintenance_work_mem=512MB", fmt.Sprintf("--shared_buffers=%.0fMB", 128+2*s.data.bytes()/mebibyte))
	initdb.Dir, server.Dir = folder, folder
	if os.Getuid() == 0 { // PostgreSQL does not run as root.
		const nobody = 65534
		if err := os.Chown(folder, nobody, nobody); err != nil {
			return nil, err
		}
		for _, command := range []*exec.Cmd{initdb, server} {
			command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		}
	}
	if _, err := runTool(initdb, nil); err != nil {
		return nil, err
	}
	if p.Process, err = s.startDatabase(ctx, server, ports[0]); err != nil {
		return nil, err
	}
	return p, p.load(ctx, latest)
}

func (p *postgres) tool(ctx context.Context, program string, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, filepath.Join(p.bin, program), append([]string{"-h", lab.Loopback, "-p", p.port, "-U", "bench"}, args...)...)
	command.Env = []string{"PGDATABASE=postgres"} // and none of the user's, which could name another server
	return command
}

func (p *postgres) load(ctx context.Context, latest []int) error {
	if err := lab.Poll(ctx, p.Alive, func() error { return p.tool(ctx, "pg_isready").Run() }); err != nil {
		return fmt.Errorf("start PostgreSQL: %w\n%s", err, p.Output())
	}
	data := p.testbed.data
	_, err := runTool(p.tool(ctx, "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1"), func(w *bufio.Writer) {
		_, _ = w.WriteString(postgresBefore) // Flush reports a failure.
		var line []byte
		// In the order in which Kafka has them.
		for _, key := range data.order {
			line = fmt.Appendf(appendKey(line[:0], key), "\t%d\t", key%data.accounts())
			line = data.appendValue(line, latest[key])
			line = append(line, '\n')
			_, _ = w.Write(line)
		}
		_, _ = w.WriteString(postgresAfter)
	})
	return err
}

func (p *postgres) trial(kind lookUp) *trial {
	script := fmt.Sprintf(postgresByKey, p.testbed.data.keys-1)
	if kind == byIndex {
		script = fmt.Sprintf(postgresByIndex, p.testbed.data.accounts()-1)
	}
	return &trial{run: func(ctx context.Context) (sample, error) {
		seconds := p.testbed.lookUpSeconds()
		pgbench := p.tool(ctx, "pgbench", "--no-vacuum", "--protocol=prepared", "--file=-", "--progress=1",
			"--client="+strconv.Itoa(lookUpConnections), "--time="+strconv.Itoa(postgresWarmUp+seconds+1))
		pgbench.Stdin = strings.NewReader(script)
		progress, err := pgbench.StderrPipe()
		if err == nil {
			err = pgbench.Start()
		}
		if err != nil {
			return nil, err
		}
		var report string
		var answered float64
		var used []time.Duration
		for lines := bufio.NewScanner(progress); lines.Scan(); report += lines.Text() + "\n" {
			var second, rate float64
			if _, unlike := fmt.Sscanf(lines.Text(), "progress: %f s, %f tps", &second, &rate); unlike != nil || second < postgresWarmUp || len(used) > seconds {
				continue
			}
			now, failure := p.ChildrenCPU()
			if used, err = append(used, now), errors.Join(err, failure); len(used) > 1 {
				answered += rate
			}
		}
		if err = errors.Join(err, pgbench.Wait()); err != nil || len(used) <= seconds {
			return nil, errors.Join(fmt.Errorf("pgbench gave no counts:\n%s", report), err)
		}
		return sample{perCPUSecond: answered / (used[seconds] - used[0]).Seconds()}, nil
	}}
}
