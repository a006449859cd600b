//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"strings"

	"penstock/bench/internal/lab"
	"penstock/bench/internal/process"
)

// path is a way to the brokers.
type path struct {
	name, bootstrap string
	proxy           *process.Process // nil if direct
}

// Places in rig.paths.
const viaHAProxy, viaKroxylicious = 1, 2

// rig is the cluster, with every proxy in front of it.
type rig struct {
	lab.Bench
	lab.Cleanups
	id, classpath string
	// paths are direct, HAProxy, Kroxylicious and Penstock.
	paths []path
}

func (r *rig) start(ctx context.Context) (err error) {
	if r.classpath, err = lab.InstallJars(ctx, "java"); err != nil {
		return err
	}
	if err := r.SetUp(ctx, &r.Cleanups); err != nil {
		return err
	}
	r.id = "p" + strings.ToLower(rand.Text()[:8])
	r.AtClose(func() { r.DeleteTopics(context.WithoutCancel(ctx), r.id) })
	relayed, err := r.startHAProxy(ctx)
	if err != nil {
		return err
	}
	kroxylicious, err := r.startKroxylicious(ctx)
	if err != nil {
		return err
	}
	proxy, err := r.StartProxy(ctx, &r.Cleanups, r.id, r.Bootstrap, "")
	if err == nil {
		r.paths = []path{{"direct", r.Bootstrap, nil}, relayed, kroxylicious, {"Penstock", proxy.Bootstrap, proxy.Process}}
	}
	return err
}
