//go:build linux

package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"penstock/bench/internal/lab"
	"penstock/bench/internal/process"
)

// Go does not let a program choose among TLS 1.3's ciphers, and takes this one where the processor has AES instructions.
// So HAProxy is told to use it, and every trial checks what was agreed.
const (
	cipher   = "TLS_AES_128_GCM_SHA256"
	security = "TLS 1.3 " + cipher
)

// rig is what every trial shares: the programs, the cores and a certificate.
type rig struct {
	options
	folder    string
	cores     []int
	proxyCore int
	machine   lab.Machine
	clientTLS *tls.Config
}

// newRig finds or builds the programs, and then pins this process.
func newRig(ctx context.Context, o options, folder string) (*rig, error) {
	cores, err := process.Cores()
	if err != nil {
		return nil, err
	}
	if len(cores) < 2 {
		return nil, errors.New("two cores are needed: one for the proxy, and one for the load and the sink")
	}
	r := &rig{options: o, folder: folder, cores: cores, proxyCore: cores[len(cores)-1], machine: lab.DescribeMachine(len(cores))}
	if o.profile == "" && slices.ContainsFunc(o.rows, func(row row) bool { return row.baseline.isHAProxy() }) {
		if r.haproxy, err = lab.FindHAProxy(o.haproxy); err != nil {
			return nil, err
		}
		if err := r.machine.NoteVersion(ctx, r.haproxy, "-v"); err != nil {
			return nil, err
		}
	}
	if r.penstock == "" {
		if r.penstock, err = lab.Build(ctx, cores, folder, "penstock/cmd/penstock"); err != nil {
			return nil, err
		}
	}
	if err := r.machine.NoteVersion(ctx, r.penstock, "version"); err != nil {
		return nil, err
	}
	certificate, err := lab.WriteCertificate(r.certificateFile(), "localhost", nil)
	if err != nil {
		return nil, fmt.Errorf("make a certificate: %w", err)
	}
	r.clientTLS = lab.Trusting(certificate)
	return r, process.PinSelf(ctx, cores[0])
}

func (r *rig) certificateFile() string { return filepath.Join(r.folder, "proxy.pem") }
