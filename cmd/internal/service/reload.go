package service

import (
	"context"
	"fmt"
	"os"
	"time"

	"go.uber.org/zap"

	"penstock/cmd/internal/admin"
	"penstock/cmd/internal/config"
)

// A change takes effect within two of these.
const watchInterval = 500 * time.Millisecond

type reloadStatus struct {
	At      time.Time `json:"at"`
	Trigger string    `json:"trigger"`
	Error   string    `json:"error,omitempty"`
}

// watch reloads until ctx ends or the service fails.
func (s *Service) watch(ctx context.Context, hangups <-chan os.Signal) error {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-s.failure:
			s.logs.main.Error("the proxy must stop", zap.Error(err))
			return err
		case <-hangups:
			_ = s.reload("signal") // it logs the outcome
		case <-ticker.C:
			s.reloading.Lock()
			changed := s.source.Changed()
			s.reloading.Unlock()
			if changed {
				_ = s.reload("file")
			}
		}
	}
}

// reload takes all of the new config or none of it.
func (s *Service) reload(trigger string) error {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	if s.draining.Load() {
		return errDraining
	}
	outcome := &reloadStatus{At: time.Now().UTC(), Trigger: trigger}
	defer s.lastReload.Store(outcome)

	next, err := s.source.Load(s.config.Load().CanBecome)
	if err != nil {
		// A mistake in the file must not let the running config's certificates expire.
		if renewed, err := s.source.Renew(); err == nil {
			_ = s.apply(renewed) // Run reports it
		}
		outcome.Error = err.Error()
		s.reloads.WithLabelValues(resultFailed).Inc()
		s.logs.main.Error("reload failed; the old config is still running", zap.String("trigger", trigger), zap.Error(err))
		return err
	}
	if err := s.apply(next); err != nil {
		outcome.Error = err.Error()
		return fmt.Errorf("%w: %w", admin.ErrStopping, err)
	}
	s.warn(next)
	s.reloads.WithLabelValues(resultApplied).Inc()
	s.logs.audit.Info("config reloaded", zap.String("trigger", trigger), zap.String("policy", next.Fingerprint()))
	return nil
}

// apply fails the service if a feature cannot take the settings, since others already have.
func (s *Service) apply(settings *config.Config) error {
	settings.Upstream.Credentials.Inherit(&s.config.Load().Upstream.Credentials)
	s.logs.configure(settings.Log)
	s.admin.Configure(settings.Admin.Config)
	err := s.configureFeatures(settings)
	s.closeSettings(s.config.Swap(settings))
	s.logins.Reload()
	s.proxy.Reauthorize()
	if err != nil {
		s.draining.Store(true)
		s.fail(err)
	}
	return err
}

func (s *Service) closeSettings(settings *config.Config) {
	if err := settings.Features.Close(); err != nil {
		s.logs.main.Warn("a feature's settings did not close cleanly", zap.Error(err))
	}
}

func (s *Service) warn(settings *config.Config) {
	for _, warning := range settings.Warnings(time.Now()) {
		s.logs.main.Warn("doubtful setting", zap.String("warning", warning))
	}
}
