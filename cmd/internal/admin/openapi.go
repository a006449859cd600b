package admin

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v4"
)

//go:embed openapi.yaml
var ownOpenAPI []byte

// openAPI names the members that a feature may add to.
type openAPI struct {
	Tags              []map[string]any
	Paths, Components map[string]map[string]any
	Others            map[string]any `yaml:",inline"`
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
		err := addNew(whole.Paths, part.Paths)
		for kind, components := range part.Components {
			if whole.Components[kind] == nil {
				whole.Components[kind] = map[string]any{}
			}
			err = cmp.Or(err, addNew(whole.Components[kind], components))
		}
		if err != nil {
			return nil, err
		}
	}
	document := whole.Others
	delete(document, "x-anchors")
	document["tags"], document["paths"], document["components"] = whole.Tags, whole.Paths, whole.Components
	if _, err := json.Marshal(document); err != nil {
		return nil, fmt.Errorf(`a feature's OpenAPI is not JSON; put a key such as "200" in quotes: %w`, err)
	}
	return document, whole.checkNames()
}

// checkNames refuses a tag or an operationId that is taken.
func (o openAPI) checkNames() (err error) {
	taken := map[string]bool{}
	take := func(kind string, name any) {
		if name != nil {
			err = cmp.Or(err, addNew(taken, map[string]bool{fmt.Sprintf("the %s %v", kind, name): true}))
		}
	}
	for _, tag := range o.Tags {
		take("tag", tag["name"])
	}
	for _, path := range o.Paths {
		for _, member := range path {
			operation, _ := member.(map[string]any)
			take("operation", operation["operationId"])
		}
	}
	return err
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
