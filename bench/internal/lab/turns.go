//go:build linux

package lab

import "context"

// TakeTurns gives each trial's samples. The trials run forwards and then backwards, so that a drift in the machine's
// speed falls on all of them.
func TakeTurns[Sample any](ctx context.Context, turns int, trials ...func(context.Context) (Sample, error)) ([][]Sample, error) {
	samples := make([][]Sample, len(trials))
	for step := range turns * len(trials) {
		at := step % len(trials)
		if step/len(trials)%2 == 1 {
			at = len(trials) - 1 - at
		}
		sample, err := trials[at](ctx)
		if err != nil {
			return nil, err
		}
		samples[at] = append(samples[at], sample)
	}
	return samples, nil
}

// ProfileUnder repeats a trial for as long as a profile of the proxy's CPU takes. It does nothing if no file is named.
func ProfileUnder[Sample any](ctx context.Context, proxy *Admin, file string, trial func(context.Context) (Sample, error)) error {
	if file == "" {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	saved := make(chan error, 1)
	go func() { saved <- proxy.SaveCPUProfile(ctx, file) }()
	for len(saved) == 0 {
		if _, err := trial(ctx); err != nil {
			return err
		}
	}
	return <-saved
}
