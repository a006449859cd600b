package admin

import (
	"cmp"
	_ "embed"
	"fmt"

	"go.yaml.in/yaml/v4"
)

//go:embed openapi.yaml
var ownOpenAPI []byte

// openAPI names the members that a feature may add to.
type openAPI struct {
	Tags       []any
	Paths      map[string]map[string]any
	Components struct {
		Schemas map[string]any
		Others  map[string]any `yaml:",inline"`
	}
	Others map[string]any `yaml:",inline"`
}

// mergeOpenAPI adds the features' parts to the server's own document.
func mergeOpenAPI(parts [][]byte) (map[string]any, error) {
	var whole openAPI
	if err := yaml.Unmarshal(ownOpenAPI, &whole); err != nil {
		return nil, err
	}
	for _, text := range parts {
		var part openAPI
		if err := yaml.Unmarshal(text, &part); err != nil {
			return nil, fmt.Errorf("a feature's OpenAPI: %w", err)
		}
		whole.Tags = append(whole.Tags, part.Tags...)
		if err := cmp.Or(addNew(whole.Paths, part.Paths), addNew(whole.Components.Schemas, part.Components.Schemas)); err != nil {
			return nil, err
		}
	}
	document, components := whole.Others, whole.Components.Others
	delete(document, "x-anchors")
	components["schemas"] = whole.Components.Schemas
	document["tags"], document["paths"], document["components"] = whole.Tags, whole.Paths, components
	return document, nil
}

func addNew[T any](all, more map[string]T) error {
	for name, value := range more {
		if _, taken := all[name]; taken {
			return fmt.Errorf("a feature's OpenAPI describes %s, as another does", name)
		}
		all[name] = value
	}
	return nil
}
