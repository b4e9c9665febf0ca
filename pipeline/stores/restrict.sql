-- Run this as a superuser in no2fill's database. It takes away the ways in which any role that can
-- log in, such as the read-only one, can fill the server's disk or its table of locks.
do $$
declare
    routine regprocedure;
begin
    for routine in
        select oid from pg_proc
        where pronamespace = 'pg_catalog'::regnamespace and proname
            ~ '^(pg_(try_)?advisory_(xact_)?lock.*|lo_create?|lo_from_bytea|pg_logical_emit_message)$'
    loop
        execute format('revoke execute on function %s from public', routine);
        execute format('grant execute on function %s to pg_database_owner', routine);
    end loop;
    execute format('revoke temporary on database %I from public', current_database());
    execute format('alter database %I set temp_file_limit = %L', current_database(), '8GB');
end
$$;
revoke create on schema public from public;
