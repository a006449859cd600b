//go:build linux

// Package lab holds what every comparison needs around its trials: the programs, a Kafka cluster, ports, and
// Penstock's HTTP side. An Admin is safe for use from any goroutine, and the rest belongs to its caller's.
package lab

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"penstock/bench/internal/process"
)

const brokersVariable = "PENSTOCK_TEST_BROKERS"

// Build compiles one of this module's commands into folder, and returns its path.
func Build(ctx context.Context, cores []int, folder, pkg string) (string, error) {
	program := filepath.Join(folder, filepath.Base(pkg))
	build := process.OnCores(ctx, cores, "go", "build", "-trimpath", "-o", program, pkg)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s, which works only inside its repository: %w\n%s", pkg, err, output)
	}
	return program, nil
}

// StartKafka starts the test suite's cluster, unless one is running already.
func StartKafka(ctx context.Context, cores []int, folder string) (bootstrap string, stop func(), err error) {
	brokers, stop := os.Getenv(brokersVariable), func() {}
	if brokers == "" {
		if brokers, stop, err = RunKafka(ctx, cores, folder); err != nil {
			return "", nil, err
		}
		_, brokers, _ = strings.Cut(brokers, "=")
	}
	bootstrap, _, _ = strings.Cut(brokers, ",")
	return bootstrap, stop, nil
}

// RunKafka runs e2e/cmd/kafka, and returns the line that it prints once the cluster is up.
func RunKafka(ctx context.Context, cores []int, folder string, args ...string) (line string, stop func(), err error) {
	program, err := Build(ctx, cores, folder, "penstock/e2e/cmd/kafka")
	if err != nil {
		return "", nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	command := process.OnCores(ctx, cores, append([]string{program}, args...)...)
	command.Stderr, command.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) } // so that it deletes its data
	stop = func() {
		cancel()
		_ = command.Wait() // It reports its own failures.
	}
	output, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	if err == nil {
		line, err = bufio.NewReader(output).ReadString('\n')
	}
	if err != nil {
		stop()
		return "", nil, fmt.Errorf("start Kafka, which needs what `make test-kafka` needs: %w", err)
	}
	return strings.TrimSpace(line), stop, nil
}

// KafkaIsRunning reports whether StartKafka would use a cluster that is there already.
func KafkaIsRunning() bool { return os.Getenv(brokersVariable) != "" }

// InstallJars installs a Java component of e2e/programs/install.sh. "java" is Kafka's jars with the tests' programs.
func InstallJars(ctx context.Context, component string) (classpath string, err error) {
	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "penstock").Output()
	if err != nil {
		return "", fmt.Errorf("find the repository with go list: %w", err)
	}
	install := exec.CommandContext(ctx, filepath.Join(strings.TrimSpace(string(root)), "e2e", "programs", "install.sh"), component)
	install.Stderr = os.Stderr
	folder, err := install.Output()
	if err != nil {
		return "", fmt.Errorf("install %s, which needs what `make test-kafka` needs: %w", component, err)
	}
	jars, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(folder)), "classpath"))
	return string(jars), err
}
