package config

import (
	"fmt"
	"reflect"
	"runtime/debug"
	"slices"

	"penstock/feature"
	"penstock/internal/setting"
	"penstock/internal/setting/strict"
)

// newConfig fails if two features have a name, a role or a key in common.
func newConfig(features []feature.Feature) (*Config, error) {
	c := new(Config)
	for i, f := range features {
		if f.Name == "" || slices.ContainsFunc(features[:i], func(other feature.Feature) bool { return other.Name == f.Name }) {
			return nil, fmt.Errorf("a feature is named %q; give each a name of its own", f.Name)
		}
		for _, role := range f.Roles {
			if role == RoleJobs || slices.Contains(c.roles, role) {
				return nil, fmt.Errorf("the role %s is declared twice, the second time by the feature %s", role, f.Name)
			}
			c.roles = append(c.roles, role)
		}
		if f.NewSettings == nil {
			continue
		}
		settings := f.NewSettings()
		if t := reflect.TypeOf(settings); t == nil || t.Kind() != reflect.Pointer || t.Elem().Kind() != reflect.Struct {
			return nil, fmt.Errorf("the settings of the feature %s are a %T, and must be a pointer to a struct", f.Name, settings)
		}
		taken := strict.Fields(c.Type())
		for _, field := range strict.Fields(reflect.TypeOf(settings).Elem()) {
			if slices.ContainsFunc(taken, func(other strict.Field) bool { return other.Key == field.Key }) {
				return nil, fmt.Errorf("the feature %s has the config key %s, which is declared twice; rename your own", f.Name, field.Key)
			}
			taken = append(taken, field)
		}
		c.Features.Settings, c.names = append(c.Features.Settings, settings), append(c.names, f.Name)
	}
	c.roles = append(c.roles, RoleJobs)
	return c, nil
}

// Protect calls a feature's code, and makes an error of its panic.
func Protect(name string, call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the feature %s panicked: %v\n%s", name, cause, debug.Stack())
		}
	}()
	return call()
}

// parts gives the structs whose keys make up the file: c itself, and each feature's.
func (c *Config) parts() []reflect.Value {
	parts := []reflect.Value{reflect.ValueOf(c).Elem()}
	for _, settings := range c.Features.Settings {
		parts = append(parts, reflect.ValueOf(settings).Elem())
	}
	return parts
}

// Type is that of a struct with every key of the file.
func (c *Config) Type() reflect.Type {
	var fields []reflect.StructField
	for i, part := range c.parts() {
		fields = append(fields, reflect.StructField{Name: fmt.Sprint("Part", i), Type: part.Type(), Tag: `yaml:",inline"`})
	}
	return reflect.StructOf(fields)
}

// whole copies the parts into one value of Type.
func (c *Config) whole() reflect.Value {
	whole := reflect.New(c.Type()).Elem()
	for i, part := range c.parts() {
		whole.Field(i).Set(part)
	}
	return whole
}

// decode fills all parts in one pass, so that an unknown key is compared with all that are known.
func (c *Config) decode(document *strict.Document, environment strict.Environment) error {
	whole := c.whole()
	if err := document.Decode(whole.Addr().Interface(), environment); err != nil {
		return err
	}
	for i, part := range c.parts() {
		part.Set(whole.Field(i))
	}
	return nil
}

// validateFeatures leaves in c.Features the settings that were validated, well or not, and so need closing.
func (c *Config) validateFeatures(read func(path string) ([]byte, error)) error {
	all := c.Features.Settings
	c.Features = feature.Config{ReadFile: read, Folder: c.Features.Folder, SchemaRegistry: c.SchemaRegistry}
	defer func() { c.Features.ReadFile = nil }()
	var earlier []feature.Output
	for i, settings := range all {
		c.Features.Settings = all[:i]
		var outputs []feature.Output
		err := Protect(c.names[i], func() (err error) {
			if err = settings.Validate(&c.Features); err == nil {
				outputs = settings.Policy().Outputs
			}
			return err
		})
		if c.Features.Settings = all[:i+1]; err != nil {
			return err
		}
		for _, first := range earlier {
			if at := slices.IndexFunc(outputs, func(o feature.Output) bool { return o.Topic == first.Topic }); at >= 0 {
				return &setting.Error{Path: first.Setting, Problem: fmt.Sprintf("the topic %s belongs to %s; set another", first.Topic, outputs[at].Owner)}
			}
		}
		earlier = append(earlier, outputs...)
	}
	return c.takeFingerprint()
}
