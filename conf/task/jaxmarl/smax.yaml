# SMAX, against its scripted enemy.
name: jaxmarl/smax
map: 2s3z  # any of JaxMARL's, like 3m, 5m_vs_6m or smacv2_5_units
