package client

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"penstock/e2e/internal/child"
	"penstock/e2e/internal/install"
)

// programs starts the clients that are not written in Go.
type programs struct{ installer *install.Installer }

func (p programs) java(t testing.TB, cfg config, emit func(event)) (driver, error) {
	var args []string
	if len(cfg.LoopbackNames) > 0 {
		args = append(args, "-Djdk.net.hosts.file="+hostsFile(t, cfg.LoopbackNames))
	}
	if cfg.SASL != nil && cfg.SASL.TokenURL != "" {
		args = append(args, "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls="+cfg.SASL.TokenURL)
	}
	cmd, err := p.installer.JavaClient(append(args, "Driver")...)
	if err != nil {
		return nil, err
	}
	return startProgram(cmd, cfg, javaSettings(cfg), emit)
}

func (p programs) librdkafka(t testing.TB, cfg config, emit func(event)) (driver, error) {
	return p.python(t, "librdkafka_driver.py", cfg, librdkafkaSettings(cfg), emit)
}

func (p programs) kafkaPython(t testing.TB, cfg config, emit func(event)) (driver, error) {
	return p.python(t, "kafka_python_driver.py", cfg, kafkaPythonSettings(cfg), emit)
}

func (p programs) python(t testing.TB, script string, cfg config, s settings, emit func(event)) (driver, error) {
	venv, err := p.installer.Dir("python")
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(filepath.Join(venv, "bin", "python"), "-B", p.installer.Source("python/"+script))
	if err := p.resolveNames(t, cmd, cfg.LoopbackNames); err != nil {
		return nil, err
	}
	return startProgram(cmd, cfg, s, emit)
}

func (p programs) kafkaJS(t testing.TB, cfg config, emit func(event)) (driver, error) {
	dir, err := p.installer.Dir("kafkajs")
	if err != nil {
		return nil, err
	}
	s, err := kafkaJSSettings(cfg)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command("node", p.installer.Source("kafkajs/driver.js"))
	cmd.Env = append(os.Environ(), "NODE_PATH="+filepath.Join(dir, "node_modules"), "KAFKAJS_NO_PARTITIONER_WARNING=1")
	if err := p.resolveNames(t, cmd, cfg.LoopbackNames); err != nil {
		return nil, err
	}
	return startProgram(cmd, cfg, s, emit)
}

// resolveNames gives one process a hosts file of its own, for clients that resolve names through the C library.
func (p programs) resolveNames(t testing.TB, cmd *exec.Cmd, names []string) error {
	if len(names) == 0 {
		return nil
	}
	dir, err := p.installer.Dir("nss-wrapper")
	cmd.Env = append(cmd.Environ(),
		"LD_PRELOAD="+filepath.Join(dir, "libnss_wrapper.so"), "NSS_WRAPPER_HOSTS="+hostsFile(t, names))
	return err
}

func hostsFile(t testing.TB, names []string) string {
	path := filepath.Join(t.TempDir(), "hosts")
	if err := os.WriteFile(path, []byte("127.0.0.1 localhost "+strings.Join(names, " ")+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// opening is the first line that a program reads.
type opening struct {
	Producer      bool        `json:"producer"`
	Transactional bool        `json:"transactional"`
	Settings      settings    `json:"settings"`
	Topics        []string    `json:"topics"`
	Assign        []Partition `json:"assign"`
	Limit         int         `json:"limit"`
}

type program struct {
	process *child.Process
	log     child.Output
	emit    func(event)
	unread  []byte

	mu    sync.Mutex
	input io.Writer
}

func startProgram(cmd *exec.Cmd, cfg config, s settings, emit func(event)) (driver, error) {
	p := &program{emit: emit}
	cmd.Stdout, cmd.Stderr = p, &p.log
	var err error
	if p.input, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if p.process, err = child.Start(cmd); err != nil {
		return nil, err
	}
	first := opening{Producer: cfg.producer != nil, Settings: s, Topics: []string{}, Assign: []Partition{}}
	if first.Producer {
		first.Transactional = cfg.producer.TransactionalID != ""
	} else {
		first.Limit = cmp.Or(cfg.consumer.Limit, math.MaxInt32)
		first.Topics, first.Assign = append(first.Topics, cfg.consumer.Topics...), append(first.Assign, cfg.consumer.Assign...)
	}
	p.write(first)
	return p, nil
}

// Write takes the program's standard output.
func (p *program) Write(output []byte) (int, error) {
	p.unread = append(p.unread, output...)
	for {
		line, rest, whole := bytes.Cut(p.unread, []byte("\n"))
		if !whole {
			return len(output), nil
		}
		var e event
		if err := json.Unmarshal(line, &e); err != nil {
			e = event{Type: "error", Error: &Error{Text: fmt.Sprintf("the driver wrote %q: %v", line, err)}}
		}
		p.emit(e)
		p.unread = rest
	}
}

func (p *program) write(message any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := json.NewEncoder(p.input).Encode(message); err != nil {
		_, _ = fmt.Fprintln(&p.log, "the driver takes no commands:", err)
	}
}

func (p *program) do(c command) { p.write(c) }
func (p *program) kill()        { p.process.Kill() }
func (p *program) logs() string { return p.log.Tail(30) }
