package states

import (
	"context"
	"strings"

	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/mysql"
)

func mysqlQueryStates() []*Func {
	return []*Func{
		mysqlState("mysql_query.run", "Run a statement.", func(ctx context.Context, e *Env, s *mysql.Session, a struct {
			mysqlQuery
			Query string `arg:"query,required"`
		}) (state.Result, error) {
			return a.run(ctx, e, s, a.Query)
		}),
		mysqlState("mysql_query.run_file", "Run the statements of a file.",
			func(ctx context.Context, e *Env, s *mysql.Session, a struct {
				mysqlQuery
				File string `arg:"query_file,required" doc:"A path or a URL. It cannot use DELIMITER, and needs none."`
			}) (state.Result, error) {
				script, err := mysql.ReadScript(ctx, e.Env, a.File, e.Saltenv)
				if err != nil {
					return state.Fail("File %s does not exist, or cannot be read: %v", a.File, err), nil
				}
				a.ClientFlags = append(a.ClientFlags, "multi_statements")
				return a.run(ctx, e, s, script)
			}),
	}
}

type mysqlQuery struct {
	named
	Database  string `arg:"database,required"`
	Output    string `arg:"output" doc:"A file for the result, or the word grain."`
	Grain     string `arg:"grain"`
	Key       string `arg:"key" doc:"Store the result under this key of the grain."`
	Overwrite bool   `arg:"overwrite" default:"true" doc:"False runs nothing if the file or the grain is there."`
	CheckDB   bool   `arg:"check_db_exists" default:"true"`
	mysql.Login
}

// destination says where the result goes, and whether one is there.
func (a mysqlQuery) destination(e *Env) (kind, name string, taken bool) {
	switch {
	case a.Output != "grain":
		return "File", a.Output, fsedit.IsFile(a.Output)
	case a.Key != "":
		return "Grain", a.Grain + ":" + a.Key, e.Grains().Dict(a.Grain).Has(a.Key)
	}
	return "Grain", a.Grain, e.Grains().Has(a.Grain)
}

func (a mysqlQuery) run(ctx context.Context, e *Env, s *mysql.Session, statements string) (state.Result, error) {
	if a.CheckDB {
		if found, err := s.FindDatabase(ctx, a.Database); found == nil {
			return either(e.Test, state.Would, state.Fail)("Database %s is not present", a.Database), err
		}
	}
	kind, name, taken := a.destination(e)
	switch {
	case a.Output == "grain" && a.Grain == "":
		return state.Fail("Error: output type 'grain' needs the grain parameter\n"), nil
	case taken && !a.Overwrite:
		return state.OK("No execution needed. %s %s already set", kind, name), nil
	case e.Test && a.Output == "":
		return state.Would("Query would execute, not storing result"), nil
	case e.Test:
		return state.Would("Query would execute, storing result in %s: %s", strings.ToLower(kind), name), nil
	}
	report, err := a.Run(ctx, e.Env, a.Database, statements, true)
	if err != nil {
		return state.Result{}, err
	}
	change := "Executed"
	if a.Output == "grain" {
		change += ". Output into grain: " + name
		stored := report
		if a.Key != "" {
			stored = e.Grains().Dict(a.Grain).Clone()
			stored.Set(a.Key, report)
		}
		_, err = e.Call(ctx, "grains.setval", []any{a.Grain, stored}, nil)
	} else if a.Output != "" {
		change += ". Output into " + name
		err = fsedit.WriteText(a.Output, reportLines(report), fsedit.Perms{})
	}
	if err != nil {
		return state.Fail("The query ran, but its result cannot be stored: %v", err).With("query", "Executed"), nil
	}
	return state.OK("%s", value.Str(report)).With("query", change), nil
}

// reportLines returns a line of COLUMN:VALUE for each cell of a result, or for each part of a report that has none.
func reportLines(report *value.Dict) string {
	rows, hasRows := value.Items(report.Get("results"))
	if !hasRows {
		rows = []any{report}
	}
	var lines strings.Builder
	for _, row := range rows {
		for column, cell := range row.(*value.Dict).All() {
			lines.WriteString(value.Str(column) + ":" + value.Str(cell) + "\n")
		}
	}
	return lines.String()
}
