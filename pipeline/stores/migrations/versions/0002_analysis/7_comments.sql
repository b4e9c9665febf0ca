comment on schema no2 is 'Daily NO2 maps with their gaps filled. \dt+, \dv+ and \df+ describe it.';

comment on column no2.home.id is 'The home that this database belongs to.';
comment on column no2.home.west is 'The longitude of the grid''s western edge.';
comment on column no2.home.north is 'The latitude of the grid''s northern edge.';
comment on column no2.home.lon_step is 'A cell''s width in degrees.';
comment on column no2.home.lat_step is 'A cell''s height in degrees.';
comment on column no2.home.columns is 'Cells from west to east.';
comment on column no2.home.rows is 'Cells from north to south.';
comment on column no2.home.instrument is 'What measured every input.';
comment on column no2.home.quantity is 'The tropospheric or the total column.';
comment on column no2.home.simulated is 'True if the inputs were simulated, not measured.';
comment on column no2.home.screening is 'The settings that decided which pixels count.';
comment on column no2.home.generation is 'Internal.';

comment on column no2.granules.id is 'The checksum, and any date in a gridded file''s name.';
comment on column no2.granules.name is 'The file''s name.';
comment on column no2.granules.state is 'accepted or refused.';
comment on column no2.granules.kind is 'offline, near-real-time or gridded, from best to worst.';
comment on column no2.granules.revision is 'Within a kind, the highest wins.';
comment on column no2.granules.satellite is 'NULL for a gridded file.';
comment on column no2.granules.options is 'Those that it was ingested with.';
comment on column no2.granules.seen_at is 'When it first arrived.';
comment on column no2.granule_days.day is 'The UTC day.';
comment on column no2.granule_days.granule is 'An id in no2.granules.';

comment on column no2.days.day is 'The UTC day.';
comment on column no2.days.model is 'The model that filled the gaps.';
comment on column no2.days.updated_at is 'When the map was last written.';
comment on column no2.days.instrument is 'What measured it.';
comment on column no2.days.history_days is 'Internal: how many days back its model looks.';
comment on column no2.days.basis is 'Internal: a checksum of the measurements behind the map.';
comment on column no2.maps.day is 'The UTC day.';

comment on column no2.revisions.id is 'In the order of the changes.';
comment on column no2.revisions.day is 'The day whose map changed.';
comment on column no2.revisions.changed_at is 'When it changed.';
comment on column no2.revisions.cause is 'The inputs or the command that changed it.';
comment on column no2.revisions.old_model is 'The model of the map before.';
comment on column no2.revisions.old_prior is 'The prior of the map before.';
comment on column no2.revisions.old_observed_share is 'The measured share of the map before.';

comment on table no2.downloads is 'Internal: Data Store products that have been fetched.';
comment on table no2.pending is 'Internal: days whose maps are about to be made, or made again.';
comment on table no2.alembic_version is 'Internal.';
