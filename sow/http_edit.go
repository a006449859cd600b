package sow

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"go.uber.org/zap"

	"penstock/feature/api"
	"penstock/sow/internal/define"
	"penstock/sow/internal/edit"
	"penstock/sow/internal/maintain/draft"
	"penstock/sow/internal/tableset"
)

const maxPreviewTime = time.Hour

// changedTable checks the parameters, and the rights on a table that must exist.
func (s server) changedTable(c *api.Call, parameters ...string) (name string, err error) {
	if _, err := c.Parameters(parameters...); err != nil {
		return "", err
	}
	name = c.Request.PathValue("table")
	return name, s.allowTable(c, name, tableset.Current)
}

func (s server) defineTable(c *api.Call) error {
	name := c.Request.PathValue("table")
	_, err := c.Parameters("dry_run")
	dryRun, flagErr := api.FlagParameter(c.Request.URL.Query(), "dry_run", false)
	if err = cmp.Or(err, flagErr, c.Allow(name)); err != nil {
		return err
	}
	body, err := c.Body()
	if err != nil {
		return err
	}
	def, err := define.Parse("the definition", body)
	if err != nil {
		return api.Refuse(http.StatusBadRequest, "%v", err)
	}
	if def.Name != "" && def.Name != name {
		return api.Refuse(http.StatusBadRequest, "the body names the table %q and the path %q; leave name out of the body", def.Name, name)
	}
	def.Name = name
	if err := cmp.Or(c.Require(api.Create, def.Writes()...), c.Require(api.Write, def.Writes()...)); err != nil {
		return err
	}
	if dryRun {
		return s.answerPreview(c, func(ctx context.Context) (draft.Counts, error) { return s.editor(c).PreviewDefine(ctx, def) })
	}
	ctx, cancel := context.WithTimeout(c.Request.Context(), c.Timeout)
	defer cancel()
	created, err := s.editor(c).Define(ctx, def)
	if err != nil {
		return s.explain(c, err)
	}
	c.Note(zap.Reflect("definition", def))
	if created {
		return s.answerTable(c, http.StatusCreated)
	}
	return s.answerTable(c, http.StatusOK)
}

// editor demands rights on all that a table reads, since its rows show that. Whoever is restricted there or
// on the table could get round the filter with a definition, or count the hidden rows with a dry run.
func (s server) editor(c *api.Call) edit.Editor {
	allowSource := func(topic string) error { return c.RequireSource(s.host.Cluster, topic) }
	return edit.Editor{Host: s.host, Tables: s.tables, AllowSource: allowSource, Allow: func(def define.Definition) error {
		if err := c.AllowTo(api.Read, def.InputNames()...); err == nil {
			return c.Unrestricted(s.host.Filters, append(def.InputNames(), def.Name)...)
		} else if def.Source == "" {
			return err
		}
		return api.Refuse(http.StatusForbidden, "%s has no rights on all that the table %s reads", c.Caller, def.Name)
	}}
}

func (s server) answerTable(c *api.Call, status int) error {
	table, found := s.tables.Status(c.Request.PathValue("table"))
	if !found {
		return api.Refuse(http.StatusConflict, "the change was made, and then someone dropped the table")
	}
	return c.AnswerWith(status, s.redacted(c, table))
}

// answerPreview may take as long as reading the table and its source does.
func (s server) answerPreview(c *api.Call, preview func(context.Context) (draft.Counts, error)) error {
	c.Note(zap.Bool("dry_run", true))
	ctx, cancel := context.WithTimeout(c.Request.Context(), maxPreviewTime)
	defer cancel()
	counts, err := preview(ctx)
	if err != nil {
		return s.explain(c, err)
	}
	return c.Answer(counts)
}

func (s server) dropTable(c *api.Call) error {
	name, err := s.changedTable(c)
	if err != nil {
		return err
	}
	if err := s.editor(c).Drop(c.Request.Context(), name); err != nil {
		return s.explain(c, err)
	}
	return c.Answer(map[string]string{"dropped": name})
}

func (s server) rebuildTable(c *api.Call) error {
	name, err := s.changedTable(c, "accept_loss", "dry_run")
	if err != nil {
		return err
	}
	acceptLoss, err := api.FlagParameter(c.Request.URL.Query(), "accept_loss", false)
	dryRun, flagErr := api.FlagParameter(c.Request.URL.Query(), "dry_run", false)
	if err = cmp.Or(err, flagErr); err != nil {
		return err
	}
	if c.Request.ContentLength != 0 {
		return api.Refuse(http.StatusBadRequest, "this route takes no body; accept_loss and dry_run go in the query string")
	}
	if dryRun {
		return s.answerPreview(c, func(ctx context.Context) (draft.Counts, error) { return s.editor(c).PreviewRebuild(ctx, name) })
	}
	ctx, cancel := context.WithTimeout(c.Request.Context(), c.Timeout)
	defer cancel()
	if err := s.editor(c).Rebuild(ctx, name, acceptLoss); err != nil {
		return s.explain(c, err)
	}
	return s.answerTable(c, http.StatusAccepted)
}
