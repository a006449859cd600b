package feature

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"penstock/internal/format"
	"penstock/internal/setting"
)

// Settings is a pointer to a struct whose fields with a yaml tag are top-level keys of
// the config file. A key's type is a string, bool, number, time.Duration or
// encoding.TextUnmarshaler, or a slice, map, pointer or tagged struct of those. A reload may
// change a key that is also tagged reload:"live", or lies beneath one that is.
// If it is an io.Closer too, it is closed when its config has been refused or replaced,
// or the proxy has stopped.
type Settings interface {
	// Validate fills in defaults and reports the first mistake, best with Invalid.
	Validate(*Config) error
	// Policy is asked only of valid settings.
	Policy() Policy
}

// Config is the features' part of one config file. Once validated it is
// read-only, and safe for any goroutine.
type Config struct {
	// Settings has each feature's, in the order of the list. During Validate, it has only those of earlier features.
	Settings []Settings
	// ReadFile is for Validate. It gives the text of a file, whose path may be relative
	// to the config file, and has the proxy reload when that file changes.
	ReadFile func(path string) ([]byte, error)
	// Folder is where relative paths start.
	Folder string
	// Warnings lists what is allowed but probably not meant.
	Warnings []string
	// Fingerprint is equal on proxies with equal policies, however their files spell them.
	// It is empty during Validate, and when there is no policy.
	Fingerprint string
	// SchemaRegistry is nil if the file names none.
	SchemaRegistry *format.RegistryConfig
}

// Warn adds to Warnings, during Validate.
func (c *Config) Warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(c.Warnings, warning) {
		c.Warnings = append(c.Warnings, warning)
	}
}

// Close closes the settings that need it.
func (c *Config) Close() (err error) {
	for _, settings := range c.Settings {
		if closer, ok := settings.(io.Closer); ok {
			err = errors.Join(err, closer.Close())
		}
	}
	return err
}

// Invalid reports a mistake in a key, which the user is shown with its file and line.
func Invalid(key, format string, args ...any) error { return setting.Invalid(key, format, args...) }

// Under places an error from Invalid beneath keys and list indexes. It passes nil on.
func Under(err error, path ...any) error { return setting.Under(err, path...) }
