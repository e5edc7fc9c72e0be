package postgres_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"levee/internal/config"
)

func TestFunctionsCannotHideATable(t *testing.T) {
	f := newFixture(t, server.Addr, reviews+`CREATE SCHEMA hidden; CREATE TABLE hidden.rates (n int);
		CREATE FUNCTION rate() RETURNS int LANGUAGE sql SET search_path = hidden AS 'SELECT n FROM rates';
		CREATE FUNCTION built() RETURNS int LANGUAGE plpgsql AS $$ DECLARE n int; BEGIN
			EXECUTE format('SELECT count(*) FROM %I', 'shops') INTO n; RETURN n; END $$;
		CREATE FUNCTION wrapped() RETURNS int RETURN built()`)
	for call, text := range map[string]string{"rate()": "reads hidden.rates", "wrapped()": "function built may build SQL"} {
		keyspace := queryKeyspace("q:{id}", "SELECT $1::int8 + "+call+" AS n")
		problems := f.problems(keyspace)
		require.Len(t, problems, 1, call)
		assert.Contains(t, problems[0].Message, text)
		keyspace.Changes = config.ChangesNone
		f.bind(keyspace)
	}
}

func TestPoliciesCannotHideATable(t *testing.T) {
	f := newFixture(t, server.Addr, shops+`CREATE TABLE members (shop_id bigint PRIMARY KEY); GRANT ALL ON shops, members TO public;
		CREATE FUNCTION belongs(bigint) RETURNS bool LANGUAGE sql AS 'SELECT EXISTS (SELECT FROM members WHERE shop_id = $1)';
		ALTER TABLE shops ENABLE ROW LEVEL SECURITY; CREATE POLICY reads ON shops USING (true);
		CREATE POLICY others ON shops TO pg_monitor USING (belongs(id))`)
	f.asNewRole()
	table, query := tableKeyspace("shop:{id}", "shops"), queryKeyspace("name:{id}", "SELECT name FROM shops WHERE id = $1")
	query.DependsOn = map[string]map[string]string{"shops": {"id": "id"}}
	f.bind(table)
	for _, condition := range []string{"id IN (TABLE members)", "belongs(id)"} {
		f.exec("ALTER POLICY reads ON shops USING (" + condition + ")")
		for _, keyspace := range []config.Keyspace{table, query} {
			assert.Contains(t, f.problems(keyspace)[0].Message, "reads public.members", condition)
			keyspace.Changes = config.ChangesNone
			f.bind(keyspace)
		}
	}
}

// rates has a table, and ways to read it whose text does not name the function that does.
const rates = shops + `CREATE TABLE rates (n int); INSERT INTO rates VALUES (2); CREATE SEQUENCE counter; CREATE TYPE cents AS (n int);
	CREATE FUNCTION scale(int8, int8) RETURNS int8 LANGUAGE plpgsql AS $$ BEGIN RETURN $2 * (SELECT n FROM rates); END $$;
	CREATE FUNCTION scaled(shops) RETURNS int8 LANGUAGE sql AS 'SELECT scale(0, $1.id)';
	CREATE FUNCTION to_cents(int8) RETURNS cents LANGUAGE sql AS 'SELECT n FROM rates WHERE $1 > 0';
	CREATE FUNCTION exceeds(int8, cents) RETURNS bool LANGUAGE sql AS 'SELECT $1 * n > $2.n FROM rates';
	CREATE FUNCTION remarked() RETURNS int LANGUAGE plpgsql AS $$ BEGIN RETURN (SELECT n FROM /* today's */ rates); END $$;
	CREATE OPERATOR <*> (FUNCTION = scale, LEFTARG = int8, RIGHTARG = int8);
	CREATE OPERATOR > (FUNCTION = exceeds, LEFTARG = int8, RIGHTARG = cents);
	CREATE AGGREGATE last_scaled (int8) (SFUNC = scale, STYPE = int8);
	CREATE CAST (int8 AS cents) WITH FUNCTION to_cents;`

func shopQuery(expression string, tables ...string) config.Keyspace {
	keyspace := queryKeyspace("q:{id}", "SELECT "+expression+" AS n FROM shops WHERE id = $1")
	keyspace.DependsOn = map[string]map[string]string{"shops": {"id": "id"}}
	for _, table := range tables {
		keyspace.DependsOn[table] = nil
	}
	return keyspace
}

func TestTablesBehindOperatorsAndTheirKinAreFound(t *testing.T) {
	f := newFixture(t, server.Addr, rates+"CREATE EXTENSION dblink")
	for expression, text := range map[string]string{
		"id <*> id":                              "reads public.rates",
		"last_scaled(id)":                        "reads public.rates",
		"shops.scaled":                           "reads public.rates",
		"scale /* twice */ (id, id)":             "reads public.rates",
		"(SELECT last_value FROM counter)":       "reads public.counter, whose changes",
		"(SELECT max(reltuples) FROM pg_class)":  "reads pg_catalog.pg_class, whose changes",
		"(SELECT n FROM dblink('') AS t(n int))": "function public.dblink may build SQL",
	} {
		problems := f.problems(shopQuery(expression))
		require.Len(t, problems, 1, expression)
		assert.Contains(t, problems[0].Message, text)
	}
	f.exec(`CREATE OR REPLACE FUNCTION to_cents(int8) RETURNS cents LANGUAGE plpgsql AS $$ BEGIN
		RETURN ROW((SELECT n / 0 FROM rates)); EXCEPTION WHEN division_by_zero THEN RETURN NULL; END $$`)
	assert.Contains(t, f.problems(shopQuery("id::cents"))[0].Message, "reads public.rates")
}

func TestALoadFindsTheTablesThatNoTextShows(t *testing.T) {
	bothWays(t, rates+"SELECT lo_from_bytea(7, 'large')", func(f *fixture) {
		unfollowed := func(keyspace config.Keyspace) bool { return f.load(f.bind(keyspace), "q:1")[0].Unfollowed }
		for _, expression := range []string{
			"id::cents", "id > ROW(1)::cents", "remarked()",
			"query_to_xml('TABLE ra' || 'tes', true, true, '')", "table_to_xml('rates', true, true, '')",
		} {
			assert.True(f, unfollowed(shopQuery(expression)), expression)
			assert.False(f, unfollowed(shopQuery(expression, "rates")), expression)
		}
		assert.True(f, unfollowed(shopQuery("lo_get(7)")))
		assert.True(f, unfollowed(shopQuery("pg_sequence_last_value('counter')")))
		assert.False(f, unfollowed(shopQuery("name")))
	})
}

func TestOnlySQLThatCouldHideATableIsAudited(t *testing.T) {
	f := newFixture(t, server.Addr, reviews+"CREATE EXTENSION hstore; CREATE EXTENSION pg_trgm; CREATE EXTENSION citext")
	assert.False(t, f.bind(shopQuery("upper(name) || now() || count(*) OVER () || hstore('a', name)")).Shape().Audited)
	source := f.bind(shopQuery("loud(id) || (SELECT count(*) FROM named)", "reviews"))
	assert.True(t, source.Shape().Audited)
	assert.False(t, f.load(source, "q:1")[0].Unfollowed, "views, indexes and partitions are followed")
}

func TestCopiesFromBeforeAnAuditWasNeededAreNotServed(t *testing.T) {
	f := newFixture(t, server.Addr, shops+"CREATE VIEW extra AS SELECT 'a' AS text")
	keyspace := shopQuery("(TABLE extra)")
	before := f.bind(keyspace).Shape().Rendering
	f.exec("CREATE OR REPLACE VIEW extra AS SELECT lo_get(7)::text AS text")
	assert.NotEqual(t, before, f.bind(keyspace).Shape().Rendering)
}

func TestNoPlanKeepsWhatAnImmutableFunctionHasRead(t *testing.T) {
	f := newFixture(t, server.Addr, rates+"CREATE FUNCTION rate() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT n FROM rates'")
	source := f.bind(shopQuery("rate()", "rates"))
	for range 40 { // Postgres keeps a plan from a statement's sixth run on
		f.get(source, "q:1")
	}
	f.exec("UPDATE rates SET n = 3")
	assert.JSONEq(t, `{"n":3}`, f.get(source, "q:1"))
}

func TestPoliciesOfTablesAndStoresAreAudited(t *testing.T) {
	f := newFixture(t, server.Addr, rates+`CREATE TABLE kv (key bytea PRIMARY KEY, value bytea NOT NULL, expires_at timestamptz);
		GRANT ALL ON shops, rates, kv TO public; ALTER TABLE shops ENABLE ROW LEVEL SECURITY; ALTER TABLE kv ENABLE ROW LEVEL SECURITY;
		CREATE POLICY reads ON shops USING (id > ROW(0)::cents); CREATE POLICY reads ON kv USING (EXISTS (TABLE rates))`)
	f.asNewRole()
	assert.True(t, f.load(f.bind(tableKeyspace("shop:{id}", "shops")), "shop:1")[0].Unfollowed)
	assert.Contains(t, f.problems(storeKeyspace("{key}"))[0].Message, "reads public.rates")
}
