-- Takes back what default privileges gave other roles on our tables, as Supabase's give its public key.
-- A grant that an operator made to a role that has no default privileges stays.
DO $$
DECLARE
    opening record;
BEGIN
    FOR opening IN
        SELECT DISTINCT t.oid::regclass AS name, g.grantee FROM pg_class t, aclexplode(t.relacl) g
        WHERE t.relname IN ('backstory_format', 'backstory_shelves', 'backstory_items', 'backstory_claims')
            AND pg_table_is_visible(t.oid) AND g.grantee <> t.relowner
            AND (g.grantee = 0 OR g.grantee IN (SELECT (aclexplode(defaclacl)).grantee FROM pg_default_acl))
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', opening.name,
            CASE WHEN opening.grantee = 0 THEN 'PUBLIC' ELSE opening.grantee::regrole::text END);
    END LOOP;
END $$;
