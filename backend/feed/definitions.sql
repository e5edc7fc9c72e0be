-- A stamp of all but tables that a query or a policy could use, by any route.
WITH RECURSIVE lasting AS (SELECT oid FROM pg_namespace WHERE nspname !~ '^pg_temp'),
functions AS (
    SELECT oid, xmin, proowner, prosecdef FROM pg_proc
    WHERE oid >= 16384 AND prokind <> 'p' AND prorettype <> 'trigger'::regtype AND pronamespace IN (TABLE lasting)
),
views AS (
    SELECT v.oid, v.relowner, concat(v.xmin, ':', r.xmin) AS stamp FROM pg_rewrite r JOIN pg_class v ON v.oid = r.ev_class
    WHERE r.oid >= 16384 AND v.relkind = 'v' AND v.relpersistence <> 't'
),
-- Views, and functions with SECURITY DEFINER, read as their owners.
owners (oid) AS (SELECT relowner FROM views UNION SELECT proowner FROM functions WHERE prosecdef),
roles (oid) AS (
    SELECT oid FROM pg_roles WHERE rolname = current_user OR oid IN (TABLE owners)
  UNION
    SELECT roleid FROM roles JOIN pg_auth_members ON member = roles.oid
)
SELECT md5(ARRAY(
    SELECT oid || ':' || xmin FROM functions
    UNION ALL SELECT oid || ':' || stamp FROM views
    UNION ALL SELECT oid || ':' || xmin FROM pg_operator WHERE oid >= 16384
    UNION ALL SELECT oid || ':' || xmin FROM pg_cast WHERE oid >= 16384
    UNION ALL SELECT oid || ':' || xmin FROM pg_enum
    UNION ALL SELECT oid || ':' || xmin FROM pg_ts_dict
    UNION ALL SELECT mapcfg || ':' || count(*) || ':' || sum(xmin::text::int8) FROM pg_ts_config_map GROUP BY mapcfg
    UNION ALL SELECT concat_ws(':', roleid, xmin, pg_has_role(member, roleid, 'USAGE')) FROM pg_auth_members WHERE member IN (TABLE roles)
    UNION ALL SELECT oid::text FROM pg_roles WHERE oid IN (TABLE owners) AND (rolsuper OR rolbypassrls)
    ORDER BY 1)::text)
