package fencing

import (
	"testing"

	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/testkit"
	"penstock/policy/lease/internal/stamp"
)

func TestTheStampedTopicsFollowTheControlLog(t *testing.T) {
	n := testkit.NewNode(t, testkit.Kafka(t), func(c *control.Config) { c.HeartbeatTimeout = testkit.Patience })
	n.Join()
	<-n.Control.FirstRead().Done()
	apply := func(command control.Command) {
		if result, err := n.Control.Apply(testkit.Context(t), command); err != nil || !result.Won {
			t.Fatalf("apply %+v: %v", command, err)
		}
	}
	put := func(key string, w stamp.Writer) control.Command {
		return control.Command{Put: []control.Put{{Key: key, Value: stamp.Unused().Next(w, 100, 0).Encode()}}}
	}
	idempotent, plain := stamp.Writer{Client: stamp.Client{Principal: "User:ann"}}, stamp.Writer{Counter: 1}
	apply(put("stamp/a/0", idempotent))
	m := New(nil, n.Control, nil, zap.NewNop(), nil)
	for _, step := range []struct {
		command control.Command
		a, ab   bool
	}{
		{put("stamp/ab/0", plain), true, false},
		{put("stamp/ab/1", idempotent), true, true},
		{put("stamp/ab/2", plain), true, true},
		{control.Command{Delete: []string{"stamp/a/0"}}, false, true},
		{put("stamp/ab/1", plain), false, false},
	} {
		before := m.Stamped()
		same := before.Has("a") == step.a && before.Has("ab") == step.ab
		apply(step.command)
		if got := m.Stamped(); got.Has("a") != step.a || got.Has("ab") != step.ab || (got == before) != same || m.MayResume() != (step.a || step.ab) {
			t.Errorf("after %+v: got %v, from %v", step.command, got, before)
		}
	}
}
