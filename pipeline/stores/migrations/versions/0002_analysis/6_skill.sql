create table no2.skill (
    day date primary key,
    model text not null,
    cells integer not null,
    mae real,
    rmse real,
    bias real,
    within_90 real,
    baseline_mae real,
    baseline_rmse real,
    satellites text,
    satellite_cells integer,
    satellite_difference real,
    satellite_rms real,
    map_updated_at timestamptz not null
);
comment on table no2.skill is
    'The service''s score of itself: cloud-sized areas of a day are hidden, filled, and compared '
    'with their measurements. Published maps use all measurements.';
comment on column no2.skill.day is 'The UTC day.';
comment on column no2.skill.model is 'The model that was scored.';
comment on column no2.skill.cells is 'How many hidden cells were scored; if 0, errors are NULL.';
comment on column no2.skill.mae is
    'Mean absolute error in molecules/cm2. Like rmse, it includes the measurements'' own noise.';
comment on column no2.skill.rmse is 'Root mean square error, in molecules/cm2.';
comment on column no2.skill.bias is 'The mean of fill minus measurement, in molecules/cm2.';
comment on column no2.skill.within_90 is
    'The share within 1.645 sigma, of fill and measurement together. It should be near 0.9.';
comment on column no2.skill.baseline_mae is 'The mae of Barnes interpolation on the same cells.';
comment on column no2.skill.baseline_rmse is 'The rmse of Barnes interpolation on the same cells.';
comment on column no2.skill.satellites is 'Which satellite is subtracted from which, if two measured.';
comment on column no2.skill.satellite_cells is 'How many cells both measured.';
comment on column no2.skill.satellite_difference is 'Their mean difference there, in molecules/cm2.';
comment on column no2.skill.satellite_rms is 'The root mean square of that difference.';
comment on column no2.skill.map_updated_at is
    'The day''s updated_at when it was scored. Only recent days are scored again when they change.';
