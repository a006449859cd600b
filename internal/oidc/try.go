package oidc

import (
	"context"
	"errors"
)

// Try fetches the issuer's keys once, and keeps nothing.
func (c *Config) Try(ctx context.Context) error {
	keys, err := c.fetchKeys(ctx)
	if err == nil && len(keys) == 0 {
		return errors.New("its key set has no public key for signatures")
	}
	return err
}
