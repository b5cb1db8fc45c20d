package sqldb

import (
	"fmt"
	"go/ast"
	"go/constant"
	"go/parser"
	gotoken "go/token"
	"go/types"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
)

// The compiler lets nothing but a [SQL] reach [Tx.Queue]. So if no expression makes one
// at run time, the constants of that type are all the statements that there are.
func TestEveryStatementInTheModuleIsAccepted(t *testing.T) {
	t.Parallel()
	const leastStatements, leastMigrations = 200, 2
	loaded, err := packages.Load(&packages.Config{
		Context: t.Context(), Dir: "../..", BuildFlags: []string{"-buildvcs=false"},
		Mode: packages.NeedName | packages.NeedFiles | packages.NeedEmbedFiles | packages.NeedSyntax | packages.NeedTypes | packages.NeedTypesInfo,
	}, "./...")
	ok(t, err)

	var statements, migrations int
	for _, pkg := range loaded {
		if len(pkg.Errors) > 0 {
			t.Fatalf("load %s: %v", pkg.PkgPath, pkg.Errors)
		}
		_, err := os.ReadDir(pkg.Dir) // so that go test does not reuse its result once a file is added
		ok(t, err)
		for _, file := range pkg.Syntax {
			found := findStatements(file, pkg.TypesInfo)
			for _, at := range found.computed {
				t.Errorf("%s: SQL is built at run time: choose between whole constants", pkg.Fset.Position(at))
			}
			for _, statement := range found.constants {
				statements++
				if err := statement.check(); err != nil {
					t.Errorf("%s: %v", pkg.Fset.Position(statement.at), err)
				}
			}
		}
		for _, name := range pkg.EmbedFiles {
			if filepath.Ext(name) == ".sql" {
				migrations++
				checkMigration(t, name)
			}
		}
	}
	if statements < leastStatements || migrations < leastMigrations {
		t.Errorf("found only %d statements and %d migrations", statements, migrations)
	}
	t.Logf("checked %d statements and %d migrations", statements, migrations)
}

func TestTheSearchForStatementsFindsConstantsAndReportsTheRest(t *testing.T) {
	const source = `package p
		type SQL string
		type Tx struct{}
		func (*Tx) Queue(SQL, ...any) {}
		const part, typedPart = "a", SQL("b")
		func result() SQL { return "result" }
		func f(tx *Tx, parameter SQL, text string, args []any) {
			tx.Queue(part + typedPart + "c", 1, 2)
			tx.Queue("spread", args...)
			var local SQL = "local"
			field := struct{ sql SQL }{"field"}
			f(tx, "parameter", "text", nil)
			tx.Queue(parameter); tx.Queue(local); tx.Queue(field.sql); tx.Queue(result())
			tx.Queue(SQL(text))
			tx.Queue(local + typedPart)
			tx.Queue(local[1:])
			local += typedPart
		}`
	files, info := gotoken.NewFileSet(), &types.Info{Types: map[ast.Expr]types.TypeAndValue{}}
	file, err := parser.ParseFile(files, "p.go", source, 0)
	ok(t, err)
	_, err = new(types.Config).Check(reflect.TypeFor[SQL]().PkgPath(), files, []*ast.File{file}, info)
	ok(t, err)

	found := findStatements(file, info)
	var got []string
	for _, statement := range found.constants {
		got = append(got, fmt.Sprint(statement.sql, " ", statement.args))
	}
	for _, at := range found.computed {
		got = append(got, fmt.Sprint("line ", files.Position(at).Line))
	}
	want := []string{"result -1", "abc 2", "spread -1", "local -1", "field -1", "parameter -1", "line 14", "line 15", "line 16", "line 17"}
	if !slices.Equal(got, want) {
		t.Errorf("found %q, want %q", got, want)
	}
}

func checkMigration(t *testing.T, name string) {
	t.Helper()
	script, err := os.ReadFile(name)
	ok(t, err)
	for _, postgres := range []bool{false, true} {
		if _, err := (&dialect{postgres: postgres}).translateMigration(string(script)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// sourceStatement is a constant of type SQL in the source.
type sourceStatement struct {
	at   gotoken.Pos
	sql  string
	args int // how many it is queued with; -1 if that is not known
}

func (s sourceStatement) check() error {
	args := s.args
	if args < 0 {
		for args = 0; strings.Contains(s.sql, fmt.Sprint("$", args+1)); {
			args++
		}
	}
	for _, postgres := range []bool{false, true} {
		if _, err := (&dialect{postgres: postgres}).translate(SQL(s.sql), make([]any, args)); err != nil {
			return err
		}
	}
	return nil
}

// statementSearch collects the expressions of type SQL in a file.
type statementSearch struct {
	info      *types.Info
	args      map[ast.Expr]int // for the first argument of a call of Queue, how many follow
	constants []sourceStatement
	computed  []gotoken.Pos
}

func findStatements(file *ast.File, info *types.Info) *statementSearch {
	s := &statementSearch{info: info, args: map[ast.Expr]int{}}
	ast.Inspect(file, s.visit)
	return s
}

func (s *statementSearch) visit(node ast.Node) (descend bool) {
	switch node := node.(type) {
	case *ast.GenDecl: // a named constant may be a fragment, and is found where it is used
		return node.Tok != gotoken.CONST
	case *ast.AssignStmt:
		if node.Tok == gotoken.ADD_ASSIGN && s.isSQL(node.Lhs[0]) {
			s.computed = append(s.computed, node.Pos())
			return false
		}
	case ast.Expr:
		s.noteArguments(node)
		if !s.isSQL(node) {
			return true
		}
		if value := s.info.Types[node].Value; value != nil {
			args, known := s.args[node]
			if !known {
				args = -1
			}
			s.constants = append(s.constants, sourceStatement{node.Pos(), constant.StringVal(value), args})
			return false
		}
		if s.makesText(node) {
			s.computed = append(s.computed, node.Pos())
			return false
		}
	}
	return true
}

func (s *statementSearch) noteArguments(expr ast.Expr) {
	if call, ok := expr.(*ast.CallExpr); ok && len(call.Args) > 0 && !call.Ellipsis.IsValid() {
		if method, ok := call.Fun.(*ast.SelectorExpr); ok && method.Sel.Name == "Queue" {
			s.args[call.Args[0]] = len(call.Args) - 1
		}
	}
}

func (s *statementSearch) isSQL(expr ast.Expr) bool {
	found := s.info.Types[expr]
	return found.IsValue() && types.Unalias(found.Type).String() == reflect.TypeFor[SQL]().PkgPath()+".SQL"
}

// makesText tells a conversion, a concatenation or a slice from what only passes a value on.
func (s *statementSearch) makesText(expr ast.Expr) bool {
	switch expr := expr.(type) {
	case *ast.CallExpr:
		return s.info.Types[expr.Fun].IsType()
	case *ast.BinaryExpr, *ast.SliceExpr:
		return true
	}
	return false
}
