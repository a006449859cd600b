package action

import (
	"context"
	"errors"

	"github.com/theory/jsonpath"

	"penstock/internal/ruleset/internal/xpath"
	"penstock/internal/setting"
)

// Extract sets headers from the body. Each pair is a header and its path.
type Extract struct {
	JSONPath   setting.Pairs     `yaml:"jsonpath"`
	XPath      setting.Pairs     `yaml:"xpath"`
	Namespaces map[string]string `yaml:"namespaces"`
}

func (c *Extract) compile(Env) (run Action, _ bool, err error) {
	switch {
	case (len(c.JSONPath) == 0) == (len(c.XPath) == 0):
		err = errors.New("give either jsonpath or xpath, with a path for each header")
	case len(c.XPath) == 0:
		run, err = c.fromJSON()
	default:
		run, err = c.fromXML()
	}
	return run, false, err
}

// fromJSON gives a path that can find several values an array of them.
func (c *Extract) fromJSON() (Action, error) {
	paths := make([]*jsonpath.Path, len(c.JSONPath))
	for i, pair := range c.JSONPath {
		var err error
		if paths[i], err = jsonpath.Parse(pair.Value); err != nil {
			return nil, setting.Under(err, "jsonpath", pair.Key)
		}
	}
	return func(ctx context.Context, w *Work) error {
		document, err := w.json(ctx)
		for i := 0; i < len(paths) && err == nil; i++ {
			if name, repeated := document.RepeatedOn(paths[i]); repeated {
				return repeatsName(name)
			}
			found := document.Select(paths[i])
			if len(found) == 0 {
				continue
			}
			value := found[0]
			if paths[i].Query().Singular() == nil {
				if value, err = gather(w, found); err != nil {
					break
				}
			}
			err = errors.Join(ctx.Err(), w.Set(c.JSONPath[i].Key, []byte(value.Text())))
		}
		return err
	}, nil
}

// fromXML gives each path its string value, as XPath defines that.
func (c *Extract) fromXML() (Action, error) {
	paths := make([]*xpath.Path, len(c.XPath))
	for i, pair := range c.XPath {
		var err error
		if paths[i], err = xpath.Compile(pair.Value, c.Namespaces); err != nil {
			return nil, setting.Under(err, "xpath", pair.Key)
		}
	}
	return func(ctx context.Context, w *Work) error {
		document, err := w.xml(ctx, "")
		if err != nil {
			return err
		}
		for i, path := range paths {
			text, found, err := path.Text(ctx, document)
			if found && err == nil {
				err = w.Set(c.XPath[i].Key, []byte(text))
			}
			if err != nil {
				return err
			}
		}
		return nil
	}, nil
}
