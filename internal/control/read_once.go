package control

import (
	"context"

	"penstock/internal/kafka"
)

// Read replays the log to its end, and neither creates nor joins it.
func Read(ctx context.Context, cluster *kafka.Client) (*State, error) {
	r := &reader{log: New(Config{Cluster: cluster})}
	defer r.unload(context.Canceled)
	if err := r.find(ctx, false); err != nil {
		return nil, err
	}
	if err := r.load(ctx); err != nil {
		return nil, err
	}
	return r.log.State(), nil
}
